"""The order of writes in a workspace, chosen so that a crash between any two leaves a job the next pass finishes."""

import contextlib
import itertools
from dataclasses import replace

from nimblebrain_operator.api.kinds import WORKSPACE
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.values import delete_values, stamped, write_values
from nimblebrain_operator.errors import describe
from nimblebrain_operator.plan.draft import Plan
from nimblebrain_operator.plan.outcome import listed
from nimblebrain_operator.plan.values import ValuePlan
from nimblebrain_operator.store.credentials import ScopeFiles
from nimblebrain_operator.store.directory import Directory, File
from nimblebrain_operator.workdir import json_files
from nimblebrain_operator.workdir.json_files import CorruptFileError, Json
from nimblebrain_operator.workdir.ownership import RECORD_FILE, Debt, Ownership, read_record, write_record
from nimblebrain_operator.workdir.rows import mapping
from nimblebrain_operator.workdir.volume import Volume
from nimblebrain_operator.workdir.workspace_file import WORKSPACE_FILE

_CONNECTOR_FOLDERS = (("connector-skills",), ("credentials", "mcp-oauth"))


class WorkspaceWriter:
    def __init__(
        self, volume: Volume, workspace_id: str, home: Directory, files: ScopeFiles, *, restarts: bool
    ) -> None:
        self._volume, self._id, self._home, self._files, self._restarts = volume, workspace_id, home, files, restarts
        # What is on disk; None once the directory is archived or no longer ours.
        self.record = read_record(Ownership, home)
        self.touched: set[str] = set()
        self.wrote = False
        self.failed = False

    def carry_out(self, plan: Plan, file: File) -> bool:
        """False if workspace.json is no longer `file`, so that the plan has to be made again."""
        values = plan.values
        content = json_files.serialise(plan.document) if plan.document else None
        if values.puts or values.deletes or plan.withdrawn or content or plan.archive:
            self.wrote = True
            self._save(plan.intent)
        self.touched |= values.puts.keys() | values.deletes.keys() | plan.withdrawn.keys()

        # Keys before the row that names them, and the row's removal before its keys'.
        at_once = {key: put for key, put in values.puts.items() if key not in plan.deferred}
        write_values(self._files, replace(values, puts=at_once), plan.report)
        for key, resource in plan.withdrawn.items():
            self._files.delete(key, resource)
        self._files.flush()
        if content:
            if not self._home.replace(WORKSPACE_FILE, file, content):
                return False
            self._home.sync()
        write_values(self._files, ValuePlan({key: values.puts[key] for key in sorted(plan.deferred)}), plan.report)
        failed = delete_values(self._files, values.deletes, plan.report)
        failed |= self._purge(plan)

        if failed:
            # The intent still lists what has to go.
            self.failed = True
            plan.finished -= failed | {WORKSPACE.ref(plan.intent.workspace.name)}
            plan.report.notes = [note for note in plan.report.notes if note.resource not in failed]
        if plan.archive and not failed:
            self._archive()
        else:
            record = plan.intent if failed else plan.settled
            self._save(replace(record, debts=stamped(record.debts)))
            self._repair_modes(plan)
        return True

    def _save(self, record: Ownership) -> None:
        if record.workspace.released and not (record.connectors or record.debts):
            self._home.unlink(RECORD_FILE)
            self._home.sync()
            self.record = None
        elif record != self.record:
            write_record(self._home, record)
            self.record, self.wrote = record, True

    def _purge(self, plan: Plan) -> set[str]:
        """Remove the permissions and folders of uninstalled connectors. Returns the resources for which that failed."""
        errors: dict[str, OSError] = {}

        def without_permissions(permissions: Json) -> Json | None:
            granted = mapping(permissions.get("connectors"))
            kept = {name: rules for name, rules in granted.items() if name not in plan.purges}
            return permissions | {"connectors": kept} if kept != granted else None

        try:
            # A permissions file that does not parse grants nothing, and must not hold up an uninstall.
            with contextlib.suppress(CorruptFileError):
                if plan.purges:
                    json_files.edit(self._home, "permissions.json", without_permissions)
        except OSError as error:
            errors = dict.fromkeys(plan.purges, error)
        for server_name, parent in itertools.product(plan.purges, _CONNECTOR_FOLDERS):
            try:
                with contextlib.suppress(FileNotFoundError), self._home.child(*parent) as directory:
                    directory.remove_tree(server_name)
            except OSError as error:
                errors[server_name] = error
        for server_name, cause in errors.items():
            message = f"the files of connector {server_name} could not be removed: {describe(cause)}"
            plan.report.problem(plan.purges[server_name], Reason.VOLUME_ERROR, message)
        return {plan.purges[server_name] for server_name in errors}

    def _archive(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._home.child("credentials") as credentials:
            credentials.remove_tree("mcp-oauth")
        root = self._volume.root_record()
        owing = replace(root, debts=root.debts | {f"archive of {self._id}": Debt()})
        if self._restarts:
            write_record(self._volume.root, owing)
        self._volume.archive(self._id)
        self.record = None
        if self._restarts:
            write_record(self._volume.root, replace(owing, debts=stamped(owing.debts)))

    def _repair_modes(self, plan: Plan) -> None:
        if not plan.repairs_modes:
            return
        widened = [name for name in (WORKSPACE_FILE, RECORD_FILE) if self._home.restrict(name)]
        widened += ["the workspace's directory"] if self._home.restrict() else []
        widened += self._files.restrict_directories()
        if widened:
            plan.report.drift(WORKSPACE.ref(plan.settled.workspace.name), f"the mode of {listed(widened)}")
