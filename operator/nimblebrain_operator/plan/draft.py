"""The inputs and the result of planning one workspace, and the working copy that the steps share."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nimblebrain_operator.api.connector import ConnectorSpec
from nimblebrain_operator.api.kinds import CONNECTOR, WORKSPACE, Resource
from nimblebrain_operator.api.workspace import WorkspaceSpec
from nimblebrain_operator.plan.context import Context, Sources
from nimblebrain_operator.plan.outcome import Report
from nimblebrain_operator.plan.values import Feed, ValuePlan
from nimblebrain_operator.store.credentials import Stored
from nimblebrain_operator.store.names import is_key
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import ConnectorClaim, Debt, Ownership, RowClaim


@dataclass(frozen=True, slots=True)
class Desired:
    """One unit of work: a Workspace, its ConnectorInstalls (oldest first) and their Secrets."""

    name: str
    workspace: Resource[WorkspaceSpec] | None
    installs: tuple[Resource[ConnectorSpec], ...] = ()
    sources: Sources = field(default_factory=dict)
    # ConnectorInstalls that vanished, and whose grace has run out.
    expired: frozenset[str] = frozenset()
    # The id in the Workspace's status.
    known_id: str | None = None

    @property
    def resources(self) -> list[Resource[Any]]:
        return [*([self.workspace] if self.workspace else []), *self.installs]


@dataclass(frozen=True, slots=True)
class Actual:
    id: str
    document: Json
    ownership: Ownership
    stored: Mapping[str, Stored] = field(default_factory=dict)
    synced: Mapping[str, Secret] = field(default_factory=dict)


@dataclass(slots=True)
class Plan:
    # Written before anything else, so that a crash leaves nothing unowned.
    intent: Ownership
    # Written after everything else.
    settled: Ownership
    report: Report
    values: ValuePlan
    # Keys to delete before workspace.json changes, with the resource behind each.
    withdrawn: dict[str, str] = field(default_factory=dict)
    # Keys whose new value is written only after workspace.json has changed.
    deferred: set[str] = field(default_factory=set)
    document: Json | None = None
    # Server names whose permissions and skills go, with the resource behind each.
    purges: dict[str, str] = field(default_factory=dict)
    archive: bool = False
    repairs_modes: bool = False
    # Resources whose finalizer can go once the plan is carried out.
    finished: set[str] = field(default_factory=set)
    # The keys that each resource supplies or names.
    keys: dict[str, set[str]] = field(default_factory=dict)
    # By Secret: feeds whose next value can be written without planning again.
    open_feeds: dict[str, list[Feed]] = field(default_factory=dict)
    # ConnectorInstalls that vanished -> whether their grace is running.
    orphans: dict[str, bool] = field(default_factory=dict)
    # It takes something away, so the cluster must be read live first.
    removes: bool = False


class Draft:
    def __init__(self, desired: Desired, actual: Actual, context: Context) -> None:
        self.desired, self.actual, self.context = desired, actual, context
        self.report = Report()
        self.document = actual.document
        self.workspace_claim = actual.ownership.workspace
        self.claims: dict[str, ConnectorClaim] = dict(actual.ownership.connectors)
        self.leftovers = dict(actual.ownership.leftovers)
        self.debts = {name: debt for name, debt in actual.ownership.debts.items() if not debt.paid_by(context.booted)}
        self.finished: set[str] = set()
        self.orphans: dict[str, bool] = {}
        # Resource -> the server it uninstalled (if it had a row) and the keys it left behind.
        self.uninstalled: dict[str, tuple[str | None, set[str]]] = {}
        # Key -> why it stays, though the row that named it has gone.
        self.spared: dict[str, str] = {}
        # The rows in order, with None where one was removed, and their places by server name.
        self._rows: list[Json | None] = list(actual.document["connectors"])
        self._places: dict[str, list[int]] = {}
        for place, row in enumerate(actual.document["connectors"]):
            self._places.setdefault(rows.server_name(row), []).append(place)
        self._doubt_unwritten_rows()

    @property
    def rows(self) -> list[Json]:
        return [row for row in self._rows if row is not None]

    def _doubt_unwritten_rows(self) -> None:
        """A crash can leave a claim to a row that was never written. Writing it is a change, not a repair of drift."""
        for name, claim in self.claims.items():
            debt = self.debts.get(claim.server_name)
            interrupted = debt and debt.since is None and not debt.drift
            if (
                claim.row
                and interrupted
                and claim.row.digest not in map(rows.digest, self.rows_named(claim.server_name))
            ):
                self.claims[name] = replace(claim, row=replace(claim.row, digest=""))

    def resources_by_server(self) -> dict[str, str]:
        """Who answers for each server name: its resource, even one that is leaving, else the Workspace."""
        claims = self.actual.ownership.connectors | self.claims
        owners = {claim.server_name: CONNECTOR.ref(name) for name, claim in claims.items()}
        return defaultdict(lambda: WORKSPACE.ref(self.desired.name), owners)

    def rows_named(self, server_name: str) -> list[Json]:
        return [row for place in self._places.get(server_name, ()) if (row := self._rows[place]) is not None]

    def set_row(
        self,
        server_name: str,
        row: Json | None,
        former: RowClaim | None = None,
        *,
        drift: bool = False,
        sign_out: bool = False,
        removed: tuple[str, ...] = (),
    ) -> None:
        """Leave one row of this name, or none, and owe a restart. Until then `former` or a row on disk may be live."""
        loaded = [(rows.named_keys(old), old.get("url")) for old in self.rows_named(server_name)]
        loaded += [(set(former.keys), former.url)] if former else []
        debt = self.debts.get(server_name, Debt(drift=drift))
        self.debts[server_name] = Debt(
            drift=debt.drift and drift,
            live_keys=tuple(sorted({*debt.live_keys, *(key for keys, _ in loaded for key in keys if is_key(key))})),
            live_origins=tuple(sorted({*debt.live_origins, *(rows.origin(url) for _, url in loaded)})),
            sign_out=debt.sign_out or sign_out,
            removed=tuple(sorted({*debt.removed, *removed})) if removed else (),
        )
        if server_name not in self._places:
            self._places[server_name] = [len(self._rows)]
            self._rows.append(None)
        for place in self._places[server_name]:
            self._rows[place], row = row, None
