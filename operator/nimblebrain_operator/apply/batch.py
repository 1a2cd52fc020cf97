"""A set of manifests, put through the same passes as the resources of a cluster."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nimblebrain_operator.api.catalog import load_catalog
from nimblebrain_operator.api.common import STORE_NAME
from nimblebrain_operator.api.kinds import CONNECTOR, STORE, STORE_REF, STORE_UNIT, WORKSPACE, Resource
from nimblebrain_operator.api.manifests import Manifests
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.homes import Peers
from nimblebrain_operator.apply.offline import choose_sealer, load_ring
from nimblebrain_operator.apply.store import InstanceAndUsers
from nimblebrain_operator.apply.workspaces import Workspaces
from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.plan.changes import Changes, store_changes
from nimblebrain_operator.plan.context import Context
from nimblebrain_operator.plan.draft import Actual, Desired
from nimblebrain_operator.plan.outcome import Verdict
from nimblebrain_operator.plan.store import plan_store, store_feeds
from nimblebrain_operator.plan.workspace import plan_workspace
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import Ownership, RootRecord, WorkspaceClaim
from nimblebrain_operator.workdir.volume import Volume
from nimblebrain_operator.workdir.workspace_file import new_document


@dataclass(slots=True)
class Result:
    changes: Changes = field(default_factory=Changes)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)
    # Some of the work waits for a restart.
    unfinished: bool = False


class Batch:
    def __init__(
        self,
        volume: Volume,
        manifests: Manifests,
        ring_file: Path | None,
        catalog_dir: Path | None,
        route_author: str | None,
        dry_run: bool,
        prune: bool = False,
        booted: float | None = None,
    ) -> None:
        self._volume, self._manifests, self._dry_run, self._prune = volume, manifests, dry_run, prune
        self._workspaces, self._units = Workspaces(volume), _units(manifests)
        self._adopted = {target for _, target in _adoptions(manifests)}
        self._context = Context(
            booted=booted or 0.0,
            boot_unknown=booted is None,
            catalog=load_catalog(catalog_dir),
            route_author=route_author,
            assume_sources=dry_run,
        )
        ring = load_ring(volume, ring_file)
        try:
            volume.store.sealer = choose_sealer(volume, ring, running=not self._context.no_runtime)
        except UserError:
            # With no value to compare or write, the ring does not matter.
            if manifests.sources:
                raise
        self._context = replace(self._context, sealer=volume.store.sealer)
        self._peers = Peers(lambda name: name in self._units or not prune, lambda _: False)

    def units(self) -> list[str]:
        homes = self._workspaces.homes
        # After the listed ones, which may adopt a directory from one of these.
        return [*self._units, *(name for name in homes.names() if name not in self._units), STORE_UNIT]

    def run(self, name: str) -> Result:
        if name == STORE_UNIT:
            return self._run_store()
        desired = self._units.get(name, Desired(name, None))
        if desired.workspace is None and self._workspaces.homes.ids(name):
            if not desired.installs and self._adopted.intersection(self._workspaces.homes.ids(name)):
                return Result()
            if desired.installs or self._prune:
                # It stands for the directory: left as it is, or deleted.
                desired = replace(
                    desired, workspace=Resource(WORKSPACE.name, name, None, deleting=not desired.installs)
                )
        preview = self._workspaces.preview(desired, self._context, self._peers)
        if self._prune and preview.expiring:
            desired = replace(desired, expired=frozenset(preview.expiring))
            preview = self._workspaces.preview(desired, self._context, self._peers)
        outcome = (
            preview if self._dry_run else self._workspaces.converge(desired, self._context, self._peers, confirmed=True)
        )
        result = Result(orphans=outcome.orphans)
        # What is said of a stand-in Workspace matters only if it failed.
        listed = self._manifests.places
        result.verdicts = {ref: v for ref, v in outcome.verdicts.items() if ref in listed or outcome.failed}
        result.unfinished = any(debt.live_keys or debt.sign_out for debt in (outcome.debts or {}).values())
        if preview.changes and outcome.failed:
            result.changes.add(f"! workspace {name}, stopped part-way; apply again once the error is put right", [])
        elif preview.changes:
            result.changes = preview.changes
        return result

    def _run_store(self) -> Result:
        store = self._manifests.resources[STORE.name].get(STORE_NAME)
        if store is None:
            return Result()
        scopes, sources = InstanceAndUsers(self._volume), self._manifests.sources
        try:
            plan = scopes.preview(store, sources, self._context)
        except (OSError, UserError) as error:
            return Result(verdicts={STORE_REF: Verdict(Reason.VOLUME_ERROR, describe(error))})
        report = plan.report if self._dry_run else scopes.converge(store, sources, self._context).report
        return Result(store_changes(plan), {STORE_REF: report.verdict(STORE_REF, "")}, plan.orphans)


def verdicts_on_a_blank_volume(
    manifests: Manifests, catalog_dir: Path | None, author: str | None
) -> dict[str, Verdict]:
    """What the manifests get wrong among themselves, whatever is on the volume."""
    context = Context(catalog=load_catalog(catalog_dir), assume_sources=True)
    verdicts: dict[str, Verdict] = {}
    for name, desired in _units(manifests).items():
        workspace = desired.workspace or Resource(WORKSPACE.name, name, None)
        members = workspace.spec.members if workspace.spec else None
        # Unless we are told who the author is, any member will do.
        route_author = author or (members[0].user_id if members else "the route author")
        document: Json = new_document("ws_" + "0" * 16, name, 0.0) | {
            "members": [{"userId": route_author, "role": "admin"}]
        }
        actual = Actual(document["id"], document, Ownership(1, WorkspaceClaim(name)))
        plan = plan_workspace(
            replace(desired, workspace=workspace), actual, replace(context, route_author=route_author), 0.0
        )
        verdicts |= {ref: plan.report.verdict(ref, "") for ref in plan.report.problems}
    adopters: dict[str, str] = {}
    for ref, target in _adoptions(manifests):
        if (first := adopters.setdefault(target, ref)) != ref:
            verdicts[ref] = Verdict(Reason.WORKSPACE_CONFLICT, f"{first} adopts workspace {target} too; keep one")
    if store := manifests.resources[STORE.name].get(STORE_NAME):
        nothing_stored: dict[Any, Any] = {scope: {} for scope in store_feeds(store)}
        report = plan_store(store, manifests.sources, RootRecord(1), nothing_stored, {}, context).report
        verdicts[STORE_REF] = report.verdict(STORE_REF, "")
    return verdicts


def _adoptions(manifests: Manifests) -> list[tuple[str, str]]:
    workspaces = manifests.resources[WORKSPACE.name].values()
    return [
        (workspace.ref, workspace.spec.adopt) for workspace in workspaces if workspace.spec and workspace.spec.adopt
    ]


def _units(manifests: Manifests) -> dict[str, Desired]:
    workspaces = manifests.resources[WORKSPACE.name]
    installs: dict[str, list[Resource[Any]]] = defaultdict(list, {name: [] for name in workspaces})
    for install in manifests.resources[CONNECTOR.name].values():
        if install.spec:
            installs[install.spec.workspace_ref.name].append(install)
    return {name: Desired(name, workspaces.get(name), tuple(own), manifests.sources) for name, own in installs.items()}
