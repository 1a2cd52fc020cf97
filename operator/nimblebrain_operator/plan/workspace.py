"""The plan for one workspace: its Workspace, ConnectorInstalls and Secrets against its directory."""

from dataclasses import replace

from nimblebrain_operator.api.kinds import CONNECTOR, WORKSPACE
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.api.workspace import WorkspaceSpec
from nimblebrain_operator.plan.context import Context
from nimblebrain_operator.plan.departures import Candidates, note_policies, plan_departures, plan_tombstones
from nimblebrain_operator.plan.draft import Actual, Desired, Draft, Plan
from nimblebrain_operator.plan.installs import Install, admit, can_place, place_row
from nimblebrain_operator.plan.moves import Moves, plan_moves
from nimblebrain_operator.plan.outcome import Happening, Report, Verdict, listed
from nimblebrain_operator.plan.paths import same_json
from nimblebrain_operator.plan.settings import app_keys, plan_settings
from nimblebrain_operator.plan.supplies import (
    Supplies,
    collect_leftovers,
    drop_unused_apps,
    resolve_supplies,
    stale_oauth_records,
)
from nimblebrain_operator.plan.values import Feed, ValuePlan, plan_values
from nimblebrain_operator.plan.wanted_rows import wanted_row
from nimblebrain_operator.store.names import OAUTH_PREFIX
from nimblebrain_operator.times import iso
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.ownership import PENDING, Ownership, WorkspaceClaim
from nimblebrain_operator.workdir.workspace_file import require_bootable, require_rows


def plan_workspace(desired: Desired, actual: Actual, context: Context, now: float) -> Plan:
    """Raises CorruptFileError rather than plan a workspace.json that would stop the runtime from booting."""
    require_rows(actual.document, actual.id)
    return _Planner(desired, actual, context, now).plan()


def workspace_missing(name: str) -> Verdict:
    return Verdict(Reason.WORKSPACE_NOT_FOUND, f"Workspace {name} does not exist or has no directory yet; apply it")


class _Planner:
    def __init__(self, desired: Desired, actual: Actual, context: Context, now: float) -> None:
        self.draft = Draft(desired, actual, context)
        self.now = now
        self.ref = WORKSPACE.ref(desired.name)
        workspace = desired.workspace
        self.leaving = workspace is not None and workspace.deleting and not workspace.suspended
        # Without a Workspace that is staying, connectors can only leave.
        self.open = workspace is not None and not self.leaving
        self.spec = workspace.spec if workspace and self.open and not workspace.suspended else None

    def plan(self) -> Plan:
        draft = self.draft
        # First, because a catalog row is built from the OAuth apps that the settings give.
        self._merge_settings()
        candidates = self._candidates()
        plan_departures(draft, candidates)
        purges = plan_tombstones(draft)
        installs = admit(draft, candidates)
        note_policies(draft)
        supplies = self._resolve_supplies(installs)
        actual = draft.actual
        sources, report = draft.desired.sources, draft.report
        values = plan_values(
            supplies.feeds, sources, actual.stored, actual.synced, draft.context, report, supplies.new_source
        )
        revoked = self._revoked(installs, supplies)
        moves = self._place_rows(installs, supplies, values, revoked)

        awaited = {key: item.resource.ref for item in installs for key in item.keys}
        doomed = collect_leftovers(draft, supplies.suppliers, awaited)
        drop_unused_apps(draft, doomed)
        removals = doomed | revoked | stale_oauth_records(draft, purges)
        values.deletes = {key: resource for key, resource in removals.items() if key in actual.stored}
        self._await_restarts(installs)

        intent, settled = self._records(supplies, values, moves.exposed, doomed, revoked)
        plan = Plan(
            intent, settled, draft.report, values, moves.withdrawn, moves.exposed & values.puts.keys(), purges=purges
        )
        plan.finished, plan.orphans = draft.finished, draft.orphans
        exposed = moves.exposed
        held = {feed.source.name for feed in supplies.feeds if feed.key in exposed or feed.key not in values.synced}
        for feed in supplies.feeds:
            if feed.source.name not in held:
                plan.open_feeds.setdefault(feed.source.name, []).append(feed)
        plan.keys = {resource: set(keys) for resource, keys in supplies.claims.items()}
        for install in installs:
            plan.keys[install.resource.ref].update(install.keys)
        if self.spec:
            plan.repairs_modes = True
            plan.keys[self.ref] |= app_keys(self.spec)
        document = draft.document | {"connectors": draft.rows}
        if not same_json(document, actual.document):
            plan.document = document | {"updatedAt": iso(self.now)}
        if self.leaving:
            self._let_go(plan)
        if not plan.archive:
            require_bootable(document, actual.id)
        released = actual.ownership.connectors.keys() - settled.connectors.keys()
        plan.removes = bool(values.deletes or released or self.leaving)
        return plan

    def _merge_settings(self) -> None:
        draft, workspace = self.draft, self.draft.desired.workspace
        if workspace is None or self.spec is None:
            return
        available = self._arriving_keys(self.spec) | draft.actual.stored.keys() if app_keys(self.spec) else set()
        author = draft.context.route_author
        settings = plan_settings(
            workspace, self.spec, draft.document, draft.workspace_claim, available, author, self.now, draft.report
        )
        draft.document, draft.workspace_claim = settings.document, settings.claim

    def _arriving_keys(self, spec: WorkspaceSpec) -> set[str]:
        """The keys that the Workspace itself is about to store."""
        draft = self.draft
        feeds = (Feed(supply.key, supply.secret_key_ref, (self.ref,)) for supply in spec.secrets)
        return set(plan_values(feeds, draft.desired.sources, {}, {}, draft.context, Report()).puts)

    def _candidates(self) -> Candidates:
        draft, candidates = self.draft, Candidates()
        apps = self.spec.oauth_operator_apps if self.spec else {}
        for install in draft.desired.installs:
            if install.spec is None or install.suspended or install.deleting:
                continue
            server_name = install.spec.server_name_for(install.name)
            wanted = (
                wanted_row(install.spec, server_name, draft.context.catalog, draft.document, apps)
                if self.open
                else workspace_missing(draft.desired.name)
            )
            if isinstance(wanted, Verdict):
                draft.report.problem(install.ref, wanted.reason, wanted.message)
            if self.open:
                candidates.setdefault(server_name, []).append(
                    (install, None if isinstance(wanted, Verdict) else wanted)
                )
        return candidates

    def _claimed(self) -> dict[str, dict[str, str]]:
        claimed = {CONNECTOR.ref(name): claim.supplies for name, claim in self.draft.claims.items()}
        return {self.ref: self.draft.workspace_claim.supplies} | claimed

    def _resolve_supplies(self, installs: list[Install]) -> Supplies:
        active = {self.ref: self.spec.secrets} if self.spec else {}
        active |= {install.resource.ref: install.spec.secrets for install in installs}
        every_row = (*self.draft.rows, *(install.wanted.row for install in installs if install.wanted))
        header_keys = {key for row in every_row for key in rows.header_keys(row)}
        return resolve_supplies(self.draft, active, self._claimed(), header_keys)

    def _revoked(self, installs: list[Install], supplies: Supplies) -> dict[str, str]:
        """Keys whose `secrets` entry was removed. One that the row is being pointed away from waits for the restart."""
        draft = self.draft
        live = {key for debt in draft.debts.values() for key in debt.live_keys if not debt.removed}
        repointed = live.difference(*(item.keys for item in installs)).union(*(item.keys_left for item in installs))
        revoked = {}
        for resource, claimed_keys in self._claimed().items():
            for key in claimed_keys.keys() - supplies.suppliers.keys() if resource in supplies.claims else ():
                if key in repointed:
                    draft.leftovers[key] = resource
                else:
                    revoked[key] = resource
                    if key in draft.actual.stored:
                        draft.report.note(
                            resource, Happening.REVOKED, f"key {key} was removed with its entry in spec.secrets"
                        )
        return revoked

    def _place_rows(
        self, installs: list[Install], supplies: Supplies, values: ValuePlan, revoked: dict[str, str]
    ) -> Moves:
        draft, stored = self.draft, self.draft.actual.stored
        available = {key for key in stored if not stored[key].broken and key not in revoked} | values.puts.keys()
        placeable = {install.resource.ref for install in installs if can_place(draft, install, available)}
        moves = plan_moves(draft, installs, supplies, values, placeable)
        for install in installs:
            if install.wanted and install.resource.ref in moves.placeable:
                place_row(draft, install, install.wanted)
        return moves

    def _await_restarts(self, installs: list[Install]) -> None:
        for install in installs if not self.draft.context.no_runtime else ():
            if install.server_name in self.draft.debts:
                message = "the runtime loads connectors only at boot, and has not booted with this one yet"
                self.draft.report.problem(install.resource.ref, Reason.AWAITING_RESTART, message)

    def _records(
        self, supplies: Supplies, values: ValuePlan, exposed: set[str], doomed: dict[str, str], revoked: dict[str, str]
    ) -> tuple[Ownership, Ownership]:
        """The intent claims both the old and the new; the settled record only the new."""
        draft = self.draft
        written = set[str]().union(*draft.actual.ownership.supplies())
        pending = supplies.new_source - values.synced.keys()
        # A key's first value replaces nothing, so its source can be recorded ahead of it.
        replacing = supplies.new_source & values.puts.keys() & written.union(draft.actual.stored, exposed)

        def record(workspace: WorkspaceClaim, unknown: set[str], *, keep_revoked: bool) -> Ownership:
            def supplied(resource: str, before: dict[str, str]) -> dict[str, str]:
                kept = {key: source for key, source in before.items() if keep_revoked and key in revoked}
                # A key is ours only once it has held our value; until then it may be one that was set in the UI.
                return kept | {
                    key: PENDING + source.removeprefix(PENDING) if key in unknown else source
                    for key, source in supplies.claims.get(resource, before).items()
                    if key in written or key in values.synced
                }

            claims = {
                name: claim if claim.supplies == keys else replace(claim, supplies=keys)
                for name, claim in draft.claims.items()
                if (keys := supplied(CONNECTOR.ref(name), claim.supplies)) or claim.row
            }
            workspace = replace(workspace, supplies=supplied(self.ref, workspace.supplies))
            leftovers = {
                key: owner
                for key, owner in draft.leftovers.items()
                if (keep_revoked or key not in doomed)
                and not (key in supplies.suppliers and (key in written or key in values.synced))
            }
            return Ownership(1, workspace, claims, draft.debts, leftovers)

        old, new = draft.actual.ownership.workspace, draft.workspace_claim
        fields = tuple(sorted({*old.fields, *new.fields}))
        both = replace(new, fields=fields, routes=old.routes | new.routes, digest=old.digest)
        intent = record(both, pending | replacing, keep_revoked=True)
        settled = record(new, pending, keep_revoked=draft.context.sweeping)
        # A paid tombstone stays until its last clean-up is done.
        cleaning = {name: debt for name, debt in draft.actual.ownership.debts.items() if debt.sign_out}
        if draft.context.no_runtime:
            cleaning |= {name: debt for name, debt in draft.debts.items() if debt.sign_out}
            return replace(intent, debts=cleaning), replace(settled, debts={})
        return replace(intent, debts=cleaning | draft.debts), settled

    def _let_go(self, plan: Plan) -> None:
        """The Workspace is being deleted."""
        draft, workspace = self.draft, self.draft.desired.workspace
        retain = workspace.retain if workspace and workspace.retain is not None else draft.workspace_claim.retain
        plan.finished.add(self.ref)
        released = WorkspaceClaim(draft.desired.name, released=True)
        if retain:
            plan.settled = replace(plan.settled, workspace=released)
            draft.report.note(
                self.ref, Happening.RETAINED, f"workspace {draft.actual.id} stays, and is no longer managed"
            )
            return
        written = {key: resource for resource, keys in self._claimed().items() for key in keys}
        # With no row left to name them, these were only waiting for a restart.
        named = {key for row in draft.rows for key in rows.named_keys(row)}
        written |= {key: resource for key, resource in draft.leftovers.items() if key not in named}
        removals = {key: self.ref for key in draft.actual.stored if key.startswith(OAUTH_PREFIX)} | written
        plan.values.deletes |= {key: resource for key, resource in removals.items() if key in draft.actual.stored}
        # The Workspace's claim stays until the rename, so that a crash before it still ends in an archive.
        plan.settled, plan.archive = plan.intent, True
        removed = listed(sorted(plan.values.deletes)) or "none"
        draft.report.note(
            self.ref, Happening.ARCHIVED, f"Archived workspace {draft.actual.id}. Keys removed: {removed}"
        )
