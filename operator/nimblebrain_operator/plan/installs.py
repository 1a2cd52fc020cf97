"""Connectors that are staying: who owns each server name, and what its row becomes."""

from collections.abc import Container
from dataclasses import dataclass, replace

from nimblebrain_operator.api.connector import ConnectorSpec
from nimblebrain_operator.api.kinds import CONNECTOR, Resource
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.departures import Candidates, hand_over
from nimblebrain_operator.plan.draft import Draft
from nimblebrain_operator.plan.outcome import Happening, listed
from nimblebrain_operator.plan.wanted_rows import WantedRow
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.ownership import ConnectorClaim, RowClaim


@dataclass(frozen=True, slots=True)
class Install:
    """A ConnectorInstall that holds its server name."""

    resource: Resource[ConnectorSpec]
    spec: ConnectorSpec
    server_name: str
    wanted: WantedRow | None
    # The row that was last written for it.
    claimed: RowClaim | None
    # Each key of the row on disk, with the origin that it goes to.
    sent: set[tuple[str, str]]
    # The row on disk is the wanted one.
    in_place: bool

    @property
    def applied(self) -> bool:
        """The wanted row is the one that we last wrote."""
        return bool(self.claimed and self.wanted and self.claimed.digest == self.wanted.claim.digest)

    @property
    def origin(self) -> str:
        return self.wanted.origin if self.wanted else ""

    @property
    def keys(self) -> tuple[str, ...]:
        return self.wanted.claim.keys if self.wanted else ()

    @property
    def keys_left(self) -> list[str]:
        """Those that its row is being pointed away from."""
        return [key for key in self.claimed.keys if key not in self.keys] if self.claimed and self.wanted else []

    def arrives_with(self, key: str) -> bool:
        return (key, self.origin) not in self.sent


def admit(draft: Draft, candidates: Candidates) -> list[Install]:
    """Give each server name to its current owner, else to the oldest resource that may have it."""
    owners = {claim.server_name: name for name, claim in draft.claims.items() if claim.row}
    workspace_uid = draft.desired.workspace.uid if draft.desired.workspace else ""
    admitted = []
    for server_name, contenders in candidates.items():
        for resource, wanted in contenders:
            if (spec := resource.spec) is None:
                continue
            owner = owners.get(server_name)
            if owner in draft.orphans and spec.adopt:
                del draft.orphans[owner]
                hand_over(draft, owner, resource.name, draft.claims.pop(owner))
                owner = None
            if owner not in (None, resource.name):
                fix = "set adopt: true to take it over" if owner in draft.orphans else "choose another serverName"
                message = f"server name {server_name} belongs to {CONNECTOR.ref(owner or '')}; {fix}"
                draft.report.problem(resource.ref, Reason.SERVER_NAME_CONFLICT, message)
            elif owner is None and not spec.adopt and draft.rows_named(server_name):
                fix = "set adopt: true to take it over, or choose another serverName"
                message = f"connector {server_name} was installed by someone else; {fix}"
                draft.report.problem(resource.ref, Reason.SERVER_NAME_CONFLICT, message)
            else:
                owners[server_name] = resource.name
                claim = draft.claims.get(resource.name, ConnectorClaim(server_name, workspace_uid))
                draft.claims[resource.name] = replace(claim, workspace_uid=workspace_uid or claim.workspace_uid)
                admitted.append(_install(draft, resource, spec, wanted))
    return admitted


def can_place(draft: Draft, install: Install, available: Container[str]) -> bool:
    """Whether all that its row needs is there."""
    resource = install.resource.ref
    if install.wanted is None:
        return False
    if missing := [key for key in install.keys if key not in available]:
        if resource not in draft.report.problems:
            needs = listed(map(install.wanted.describe_key, missing), "; ")
            message = f"no value is stored for {needs}. Add it to spec.secrets, or set it in the UI"
            draft.report.problem(resource, Reason.CREDENTIAL_MISSING, message)
        return False
    return install.applied or resource not in draft.report.problems


def place_row(draft: Draft, install: Install, wanted: WantedRow) -> None:
    resource, server_name, claimed = install.resource.ref, install.server_name, install.claimed
    draft.claims[install.resource.name] = replace(draft.claims[install.resource.name], row=wanted.claim)
    draft.leftovers |= dict.fromkeys(install.keys_left, resource)
    if install.in_place:
        return

    present, drift = draft.rows_named(server_name), install.applied
    former = None if drift else claimed
    issued = {(rows.origin(row.get("url")), rows.client_id(row)) for row in present}
    issued |= {(rows.origin(former.url), former.client_id)} if former else set()
    sign_out = bool(issued - {(install.origin, wanted.claim.client_id)})
    row = rows.merge(present[0], wanted.row) if present else wanted.row
    draft.set_row(server_name, row, former, drift=drift, sign_out=sign_out)
    if drift:
        draft.report.drift(resource, f"connector {server_name}")
    elif present:
        draft.report.note(resource, Happening.UPDATED, f"connector {server_name} was updated")


def _install(draft: Draft, resource: Resource[ConnectorSpec], spec: ConnectorSpec, wanted: WantedRow | None) -> Install:
    claim = draft.claims[resource.name]
    present = draft.rows_named(claim.server_name)
    if wanted and [rows.essence(row) for row in present] == [rows.essence(wanted.row)]:
        sent = {(key, wanted.origin) for key in wanted.claim.keys}
        return Install(resource, spec, claim.server_name, wanted, claim.row, sent, in_place=True)
    return Install(resource, spec, claim.server_name, wanted, claim.row, rows.sent_by(present), in_place=False)
