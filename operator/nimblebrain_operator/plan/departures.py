"""Connectors on their way out: uninstalls, hand-overs, orphans and tombstones."""

from dataclasses import replace

from nimblebrain_operator.api.connector import ConnectorSpec
from nimblebrain_operator.api.kinds import CONNECTOR, Resource
from nimblebrain_operator.plan.draft import Draft
from nimblebrain_operator.plan.outcome import Happening
from nimblebrain_operator.plan.paths import value_at, with_value
from nimblebrain_operator.plan.wanted_rows import WantedRow
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.ownership import ConnectorClaim
from nimblebrain_operator.workdir.rows import mapping

# By server name: each active ConnectorInstall that asks for it, oldest first, with its row if that can be built.
Candidates = dict[str, list[tuple[Resource[ConnectorSpec], WantedRow | None]]]


def plan_departures(draft: Draft, candidates: Candidates) -> None:
    installs = {install.name: install for install in draft.desired.installs}
    draft.finished |= {install.ref for install in installs.values() if install.deleting and not install.suspended}
    for name, claim in list(draft.claims.items()):
        install = installs.get(name)
        if install is None:
            _vanished(draft, name, claim, candidates)
        elif install.ref in draft.finished:
            _depart(draft, name, replace(claim, retain=bool(install.retain)), candidates)
        elif install.spec and not install.suspended and install.spec.server_name_for(name) != claim.server_name:
            # The name now belongs to a different resource.
            _depart(draft, name, claim, candidates)


def note_policies(draft: Draft) -> None:
    """Record what becomes of each resource's files should it vanish. One that is suspended keeps them."""
    workspace = draft.desired.workspace
    if workspace and workspace.retain is not None:
        draft.workspace_claim = replace(draft.workspace_claim, retain=workspace.retain or workspace.suspended)
    for install in draft.desired.installs:
        claim, retain = draft.claims.get(install.name), bool(install.retain) or install.suspended
        if claim and claim.retain != retain:
            draft.claims[install.name] = replace(claim, retain=retain)


def plan_tombstones(draft: Draft) -> dict[str, str]:
    """Repeat the clean-up of removed rows, which the live runtime can write back. Returns their resources by name."""
    owned = {claim.server_name for claim in draft.claims.values() if claim.row}
    purges = []
    for name, debt in (draft.actual.ownership.debts | draft.debts).items():
        if not debt.removed or name in owned or not draft.context.cleans_up_for(debt):
            continue
        if present := draft.rows_named(name):
            if any(rows.digest(row) not in debt.removed for row in present):
                # Someone has installed another connector under this name.
                if name in draft.debts:
                    draft.debts[name] = replace(debt, removed=(), sign_out=False)
                continue
            draft.set_row(name, None, drift=debt.since is not None, sign_out=True, removed=debt.removed)
        hooks = [("hooks", hook) for hook in mapping(draft.document.get("hooks")) if hook.startswith(f"{name}/")]
        for path in (*hooks, ("notifications", "cursors", name)):
            if value_at(draft.document, path) is not None:
                draft.document = with_value(draft.document, path, None)
        purges.append(name)
    resources = draft.resources_by_server() if purges else {}
    return {name: resources[name] for name in purges}


def hand_over(draft: Draft, name: str, heir: str, claim: ConnectorClaim) -> None:
    """The heir takes the row. A key that it does not supply itself stays for as long as a row names it."""
    draft.claims[heir] = replace(claim, supplies={})
    draft.leftovers |= {} if claim.retain else dict.fromkeys(claim.supplies, CONNECTOR.ref(name))


def _vanished(draft: Draft, name: str, claim: ConnectorClaim, candidates: Candidates) -> None:
    workspace = draft.desired.workspace
    # Under a Workspace with another UID, a restore may be under way.
    removable = workspace is not None and workspace.uid in (claim.workspace_uid, "")
    if _heir(draft, claim, candidates) or (removable and name in draft.desired.expired):
        _depart(draft, name, claim, candidates)
    else:
        draft.orphans[name] = removable


def _heir(draft: Draft, claim: ConnectorClaim, candidates: Candidates) -> Resource[ConnectorSpec] | None:
    """The resource that was waiting for this very row: a rename."""
    for install, wanted in candidates.get(claim.server_name, ()):
        own = draft.claims.get(install.name)
        free = own is None or own.server_name == claim.server_name
        if free and claim.row and wanted and wanted.claim.url == claim.row.url:
            return install
    return None


def _depart(draft: Draft, name: str, claim: ConnectorClaim, candidates: Candidates) -> None:
    resource, server_name = CONNECTOR.ref(name), claim.server_name
    del draft.claims[name]
    if heir := _heir(draft, claim, candidates):
        hand_over(draft, name, heir.name, claim)
        draft.report.note(resource, Happening.HANDED_OVER, f"connector {server_name} now belongs to {heir.ref}")
    elif claim.retain:
        draft.report.note(
            resource, Happening.RETAINED, f"connector {server_name} and its keys stay, and are no longer managed"
        )
    else:
        keys = {*claim.supplies, *(claim.row.keys if claim.row else ())}
        spared = _secrets_of_declared_apps(draft, server_name) - claim.supplies.keys() if claim.row else set()
        draft.spared |= dict.fromkeys(spared, "it is the secret of an OAuth app that the Workspace declares")
        draft.leftovers |= dict.fromkeys(sorted(keys - spared), resource)
        draft.uninstalled[resource] = (server_name if claim.row else None, keys)
        if claim.row:
            digests = (claim.row.digest, *map(rows.digest, draft.rows_named(server_name)))
            draft.set_row(server_name, None, claim.row, sign_out=True, removed=digests)


def _secrets_of_declared_apps(draft: Draft, server_name: str) -> set[str]:
    """Such an app stays, so a secret that was typed for it in the UI has to stay too."""
    workspace = draft.desired.workspace
    apps = workspace.spec.oauth_operator_apps.values() if workspace and workspace.spec else ()
    clients = {app.client_id for app in apps if not app.client_secret}
    using = (row for row in draft.rows_named(server_name) if rows.client_id(row) in clients)
    return {key for row in using for _, key in rows.references_in(row["oauthClient"])}
