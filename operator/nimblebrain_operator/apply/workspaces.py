"""One pass over one workspace: find its directory, read it, plan, and write."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from nimblebrain_operator.api.kinds import WORKSPACE
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.api.workspace import MAX_NAME_LENGTH
from nimblebrain_operator.apply.homes import Home, Homes, Peers, fault
from nimblebrain_operator.apply.values import write_values
from nimblebrain_operator.apply.workspace_writer import WorkspaceWriter
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.plan.changes import Changes, workspace_changes
from nimblebrain_operator.plan.context import Context, Sources
from nimblebrain_operator.plan.draft import Actual, Desired, Plan
from nimblebrain_operator.plan.outcome import SUSPENDED, Happening, Note, Report, Verdict
from nimblebrain_operator.plan.values import Feed, plan_values
from nimblebrain_operator.plan.workspace import plan_workspace, workspace_missing
from nimblebrain_operator.store.names import Scope, is_key
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir import json_files, rows
from nimblebrain_operator.workdir.ownership import Debt, Ownership, WorkspaceClaim, read_record
from nimblebrain_operator.workdir.volume import Volume
from nimblebrain_operator.workdir.workspace_file import WORKSPACE_FILE, new_document, read_document, require_bootable


class UnconfirmedError(Exception):
    """The pass would take something away, and the caller has not yet read the cluster live."""


@dataclass(slots=True)
class Outcome:
    workspace_id: str | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # Resource -> key -> when it was last written.
    written: dict[str, dict[str, float]] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    notes: list[Note] = field(default_factory=list)
    # None if the record could not be read, so that what was owed is still owed.
    debts: dict[str, Debt] | None = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)
    # Vanished ConnectorInstalls whose grace is running.
    expiring: set[str] = field(default_factory=set)
    open_feeds: dict[str, list[Feed]] = field(default_factory=dict)
    wrote: bool = False
    # Something failed that may pass by itself.
    retry: bool = False
    # Only for a preview.
    changes: Changes | None = None

    @property
    def failed(self) -> bool:
        """The pass did not get to its end."""
        return self.debts is None


class Workspaces:
    def __init__(self, volume: Volume) -> None:
        self.volume = volume
        self.homes = Homes(volume)
        self._synced: dict[str, dict[str, Secret]] = {}

    def converge(self, desired: Desired, context: Context, peers: Peers, *, confirmed: bool) -> Outcome:
        outcome = self._pass(
            desired, peers, lambda found, home: self._converge(found, context, home, confirmed=confirmed)
        )
        if outcome.finished and not confirmed:
            raise UnconfirmedError
        return outcome

    def preview(self, desired: Desired, context: Context, peers: Peers) -> Outcome:
        """The same pass, with nothing written."""

        def only_plan(found: Desired, home: Home) -> Outcome:
            actual = self._imagine(found, context, home)
            plan = plan_workspace(found, actual, context, time.time())
            changes = workspace_changes(found.name, home.step, actual, plan, restarts=not context.no_runtime)
            return replace(_outcome(found, actual, plan), changes=changes)

        return self._pass(desired, peers, only_plan)

    def sync_values(self, workspace_id: str, feeds: list[Feed], sources: Sources, context: Context) -> bool:
        """Write changed values of a settled workspace. False if that takes a whole pass."""
        report, synced = Report(), self._synced.setdefault(workspace_id, {})
        try:
            with self.volume.store.open(Scope.workspace(workspace_id)) as files:
                values = plan_values(feeds, sources, files.some(feed.key for feed in feeds), {}, context, report)
                write_values(files, replace(values, restricts={}), report)
        except (OSError, UserError):
            return False
        synced.update(values.synced)
        return not report.problems

    def _pass(self, desired: Desired, peers: Peers, work: Callable[[Desired, Home], Outcome]) -> Outcome:
        try:
            home, found = self._find(desired, peers)
            if isinstance(home, Verdict) and home.reason in (Reason.WORKSPACE_FILE_CORRUPT, Reason.VOLUME_ERROR):
                return _failed(desired, home)
            outcome = work(found, home) if isinstance(home, Home) else self._homeless(desired, home)
        except (OSError, UserError) as error:
            return _failed(desired, fault(error))
        if desired.workspace and found.workspace is None:
            outcome.finished.add(desired.workspace.ref)
        for resource in desired.resources:
            if resource.suspended:
                outcome.verdicts[resource.ref] = SUSPENDED
            elif resource.spec is None:
                outcome.verdicts[resource.ref] = Verdict(Reason.INVALID_SPEC, resource.invalid)
        return outcome

    def _find(self, desired: Desired, peers: Peers) -> tuple[Home | Verdict | None, Desired]:
        home = self.homes.find(desired, peers)
        # The index may be a few seconds old; what is about to be used or claimed is read again.
        if isinstance(home, Home) and home.id:
            self.homes.refresh(home.id)
            home = self.homes.find(desired, peers)
        workspace = desired.workspace
        if home is None and (workspace is None or (workspace.deleting and not workspace.suspended)):
            # A Workspace that let go can still have connectors to uninstall.
            if (released := self.homes.ids(desired.name, released=True)) and not self.homes.ids(desired.name):
                home = Home("use", released[0])
            return home, replace(desired, workspace=None)
        return home, desired

    def _homeless(self, desired: Desired, verdict: Verdict | None) -> Outcome:
        outcome = Outcome()
        if desired.workspace and verdict:
            outcome.verdicts[desired.workspace.ref] = verdict
        for install in desired.installs:
            outcome.verdicts[install.ref] = workspace_missing(desired.name)
            if install.deleting and not install.suspended:
                outcome.finished.add(install.ref)
        outcome.orphans = self._other_directories(desired.name, None) if desired.workspace is None else []
        return outcome

    def _other_directories(self, name: str, own: str | None) -> list[str]:
        return [f"workspace {id_} (was Workspace/{name})" for id_ in self.homes.ids(name) if id_ != own]

    def _converge(self, desired: Desired, context: Context, home: Home, *, confirmed: bool) -> Outcome:
        notes = []
        if home.step == "create":
            actual = self._imagine(desired, context, home)
            self.volume.create_workspace(actual.document, actual.ownership)
            self.homes.note(actual.id, actual.ownership)
            home = Home("use", actual.id)
        elif home.step == "restore" and (archive := self.volume.newest_archive(home.id)):
            self.volume.restore(archive, self._imagine(desired, context, home).ownership)
            notes.append(
                Note(WORKSPACE.ref(desired.name), Happening.RESTORED, f"Restored workspace {home.id} from its archive")
            )
            home = Home("use", home.id)
        scope = Scope.workspace(home.id)
        try:
            with self.volume.workspace(home.id) as directory, self.volume.store.open(scope) as files:
                writer = WorkspaceWriter(self.volume, home.id, directory, files, restarts=not context.no_runtime)
                ownership = _claimed_by(desired, home, writer.record)
                # The runtime takes no lock, so a plan holds only for the file that it was made from.
                for _ in range(json_files.MERGE_ATTEMPTS):
                    file, document = read_document(directory)
                    actual = Actual(home.id, document, ownership, files.all(), self._synced.get(home.id, {}))
                    plan = plan_workspace(desired, actual, context, time.time())
                    if plan.removes and not confirmed:
                        raise UnconfirmedError
                    if writer.carry_out(plan, file):
                        break
                else:
                    raise UserError(f"{directory.path}{WORKSPACE_FILE} keeps changing; stop what rewrites it in a loop")
                stored = {key: value for key, value in actual.stored.items() if key not in writer.touched}
                actual = replace(actual, stored=stored | files.some(writer.touched))
        except (OSError, UserError):
            self.homes.refresh(home.id)
            raise
        self.homes.note(home.id, writer.record)
        self._synced[home.id] = plan.values.synced
        outcome = _outcome(desired, actual, plan)
        outcome.notes = notes + outcome.notes
        outcome.debts = dict(writer.record.debts) if writer.record else {}
        outcome.orphans += self._other_directories(desired.name, home.id)
        outcome.wrote, outcome.retry = writer.wrote, writer.failed
        return outcome

    def _imagine(self, desired: Desired, context: Context, home: Home) -> Actual:
        """The directory as it will be once it is created, restored or taken up."""
        if home.step == "create":
            workspace_id = f"ws_{os.urandom(8).hex()}"
            spec = desired.workspace.spec if desired.workspace else None
            name = (spec and spec.name) or desired.name[:MAX_NAME_LENGTH]
            return Actual(workspace_id, new_document(workspace_id, name, time.time()), _claimed_by(desired, home, None))
        scope = (home.step == "restore" and self.volume.newest_archive(home.id)) or Scope.workspace(home.id)
        with self.volume.root.child(*scope.home) as directory, self.volume.store.open(scope) as files:
            document, ownership = (
                read_document(directory)[1],
                _claimed_by(desired, home, read_record(Ownership, directory)),
            )
            if scope.archived:
                require_bootable(document, home.id)
                names = [] if context.no_runtime else filter(is_key, map(rows.server_name, document["connectors"]))
                ownership = replace(ownership, debts=dict.fromkeys(names, Debt()))
            return Actual(home.id, document, ownership, files.all())


def _failed(desired: Desired, verdict: Verdict) -> Outcome:
    verdicts = {resource.ref: verdict for resource in desired.resources}
    outcome = Outcome(verdicts=verdicts, debts=None, retry=verdict.reason is Reason.VOLUME_ERROR)
    workspace = desired.workspace
    # Retain asks nothing of the files, so a corrupt one need not hold the deletion up.
    if workspace and workspace.deleting and workspace.retain and not (workspace.suspended or outcome.retry):
        outcome.finished.add(workspace.ref)
    return outcome


def _claimed_by(desired: Desired, home: Home, record: Ownership | None) -> Ownership:
    if record and home.step == "use":
        return record
    claim = WorkspaceClaim(desired.name)
    return replace(record, workspace=claim) if record else Ownership(1, claim)


def _outcome(desired: Desired, actual: Actual, plan: Plan) -> Outcome:
    outcome = Outcome(actual.id, finished=plan.finished, notes=plan.report.notes, open_feeds=plan.open_feeds)
    if desired.workspace:
        ref = desired.workspace.ref
        outcome.verdicts[ref] = plan.report.verdict(ref, f"workspace {actual.id} matches its spec")
    for install in desired.installs:
        signs_in = install.spec and install.spec.auth and install.spec.auth.type == "oauth"
        fine = "the connector is installed" + ("; a person signs in from its page in the UI" if signs_in else "")
        outcome.verdicts[install.ref] = plan.report.verdict(install.ref, fine)
    for resource, keys in plan.keys.items():
        outcome.written[resource] = {key: actual.stored[key].written for key in sorted(keys) if key in actual.stored}
    outcome.debts = dict(plan.settled.debts)
    outcome.orphans = [f"ConnectorInstall/{name} in workspace {actual.id}" for name in plan.orphans]
    outcome.expiring = {name for name, running in plan.orphans.items() if running}
    return outcome
