"""Connectors that are staying: who owns each server name, and what its row becomes."""

from collections.abc import Container
from dataclasses import dataclass, replace

from nimblebrain_operator.api.connector import ConnectorSpec
from nimblebrain_operator.api.kinds import CONNECTOR, Resource
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.departures import Candidates
from nimblebrain_operator.plan.draft import Draft
from nimblebrain_operator.plan.outcome import Happening, listed
from nimblebrain_operator.plan.values import ValuePlan
from nimblebrain_operator.plan.wanted_rows import WantedRow
from nimblebrain_operator.store.names import is_key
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

    @property
    def keys(self) -> tuple[str, ...]:
        return self.wanted.claim.keys if self.wanted else ()

    @property
    def keys_left(self) -> list[str]:
        """Those that its row is being pointed away from."""
        return [key for key in self.claimed.keys if key not in self.keys] if self.claimed and self.wanted else []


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
                draft.claims[resource.name], owner = draft.claims.pop(owner), None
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
                retain, uid = bool(resource.retain), workspace_uid or claim.workspace_uid
                draft.claims[resource.name] = replace(claim, workspace_uid=uid, retain=retain)
                admitted.append(Install(resource, spec, server_name, wanted, claim.row))
    return admitted


def place_rows(
    draft: Draft, installs: list[Install], values: ValuePlan, revoked: Container[str]
) -> tuple[set[str], dict[str, str]]:
    """Returns the keys that a former host can still see, and the stale values that must go before the rows move."""
    stored = draft.actual.stored
    available = {key for key in stored if not stored[key].broken and key not in revoked} | values.puts.keys()
    abandoned = _keys_left_by_live_rows(draft, installs)
    exposed: set[str] = set()
    withdrawn: dict[str, str] = {}
    for install in installs:
        keys = _keys_seen_by_former_host(draft, install) | _keys_taken_from_another_host(draft, install, abandoned)
        placed = _place_row(draft, install, available)
        if not (placed and draft.context.no_runtime):
            exposed |= keys
            # The next boot loads the new row, and must not find the former host's value.
            withdrawn |= {key: install.resource.ref for key in keys if placed and key in stored}
    waiting = {key for key in exposed if key in values.puts and values.puts[key].changes_value}
    withdrawn = {key: resource for key, resource in withdrawn.items() if key in waiting}
    concerned = {key: set(values.puts[key].feed.resources) for key in sorted(waiting)}
    for install in installs:
        for key in waiting.intersection(install.keys):
            concerned[key].add(install.resource.ref)
    for key, resources in concerned.items():
        message = f"key {key} is moving to another host, so its new value waits for the restart"
        for resource in resources:
            draft.report.problem(resource, Reason.AWAITING_RESTART, message)
        values.withhold(key)
    return exposed, withdrawn


def _keys_left_by_live_rows(draft: Draft, installs: list[Install]) -> dict[str, set[str]]:
    """Keys that removed or changed rows may still send until the restart, with the origins that they go to."""
    origins: dict[str, set[str]] = {}
    for debt in draft.debts.values():
        for key in debt.live_keys:
            origins.setdefault(key, set()).update(debt.live_origins)
    for install in installs:
        if install.claimed:
            for key in install.keys_left:
                origins.setdefault(key, set()).add(rows.origin(install.claimed.url))
    return origins


def _keys_taken_from_another_host(draft: Draft, install: Install, abandoned: dict[str, set[str]]) -> set[str]:
    """A key that this row already shared with the other host is only being rotated, and need not wait."""
    if install.wanted is None or not abandoned:
        return set()
    debt, claimed = draft.debts.get(install.server_name), install.claimed
    shared = debt.live_keys if debt else claimed.keys if claimed else ()
    here = {rows.origin(install.wanted.claim.url)}
    return {key for key in install.wanted.claim.keys if key not in shared and abandoned.get(key, here) - here}


def _keys_seen_by_former_host(draft: Draft, install: Install) -> set[str]:
    """The keys that the running runtime may send to an origin which this install has left."""
    if install.wanted is None:
        return set()
    debt, claimed = draft.debts.get(install.server_name), install.claimed
    keys, origins = (set(debt.live_keys), set(debt.live_origins)) if debt else (set(), set())
    for row in draft.rows_named(install.server_name):
        if row.get("url") != install.wanted.claim.url:
            keys |= rows.named_keys(row)
            origins.add(rows.origin(row.get("url")))
    if claimed and claimed.url != install.wanted.claim.url:
        keys |= set(claimed.keys)
        origins.add(rows.origin(claimed.url))
    return keys if origins and origins != {rows.origin(install.wanted.claim.url)} else set()


def _place_row(draft: Draft, install: Install, available: Container[str]) -> bool:
    """Write the row if all it needs is there. True if the row on disk will be the wanted one."""
    wanted, resource, server_name = install.wanted, install.resource.ref, install.server_name
    if wanted is None:
        return False
    claim = draft.claims[install.resource.name]
    applied = claim.row is not None and claim.row.digest == wanted.claim.digest
    if missing := [key for key in wanted.claim.keys if key not in available]:
        if resource not in draft.report.problems:
            needs = listed(map(wanted.describe_key, missing), "; ")
            message = f"no value is stored for {needs}. Add it to spec.secrets, or set it in the UI"
            draft.report.problem(resource, Reason.CREDENTIAL_MISSING, message)
        return False
    # With a source missing, a changed row would go out with a value that was meant for the old one.
    if resource in draft.report.problems and not applied:
        return False

    draft.claims[install.resource.name] = replace(claim, row=wanted.claim)
    draft.leftovers |= dict.fromkeys(install.keys_left, resource)
    present = draft.rows_named(server_name)
    if [rows.essence(row) for row in present] == [rows.essence(wanted.row)]:
        return True

    debt = draft.debts.get(server_name)
    # A debt with no time yet means that we crashed before writing the row.
    drift = applied and not (debt and debt.since is None)
    draft.set_row(server_name, rows.merge(present[0], wanted.row) if present else wanted.row)
    loaded = [
        (row.get("url"), rows.named_keys(row), rows.mapping(row.get("oauthClient")).get("clientId")) for row in present
    ]
    loaded += [(claim.row.url, set(claim.row.keys), claim.row.client_id)] if claim.row else []
    draft.owe_restart(server_name, drift=drift)
    for url, keys, client_id in loaded:
        reissued = rows.origin(url) != rows.origin(wanted.claim.url) or client_id != wanted.claim.client_id
        draft.owe_restart(server_name, drift=drift, keys=tuple(filter(is_key, keys)), url=str(url), sign_out=reissued)
    if drift:
        draft.report.drift(resource, f"connector {server_name}")
    elif present:
        draft.report.note(resource, Happening.UPDATED, f"connector {server_name} was updated")
    return True
