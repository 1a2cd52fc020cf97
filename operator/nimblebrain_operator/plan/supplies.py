"""Who supplies each key of a workspace, and which keys go."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nimblebrain_operator.api.common import SecretKeyRef, Supply
from nimblebrain_operator.api.kinds import Resource
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.draft import Draft
from nimblebrain_operator.plan.outcome import Happening, Verdict, listed
from nimblebrain_operator.plan.paths import APPS, value_at, with_value
from nimblebrain_operator.plan.settings import app_keys
from nimblebrain_operator.plan.values import Feed
from nimblebrain_operator.store.names import is_reserved_key, oauth_server
from nimblebrain_operator.workdir import rows
from nimblebrain_operator.workdir.ownership import PENDING


@dataclass(slots=True)
class Supplies:
    feeds: list[Feed] = field(default_factory=list)
    # Active resource -> key -> source: what its claim should say.
    claims: dict[str, dict[str, str]] = field(default_factory=dict)
    # Key -> a resource that supplies it, active or not.
    suppliers: dict[str, str] = field(default_factory=dict)
    # Each resource and key of an entry that lost to another source.
    refused: set[tuple[str, str]] = field(default_factory=set)
    # Keys whose stored value, if any, is not known to come from the source that they have now.
    new_source: set[str] = field(default_factory=set)
    # Key -> why its supplier, which may want another source for it, is not being acted on.
    frozen: dict[str, Verdict] = field(default_factory=dict)


def resolve_supplies(
    draft: Draft, active: Mapping[str, list[Supply]], claimed: Mapping[str, Mapping[str, str]], header_keys: set[str]
) -> Supplies:
    """Where two sources are offered for one key, the current owner keeps it."""
    result = Supplies(claims={resource: {} for resource in active})
    recorded = {entry for supplies in draft.actual.ownership.supplies() for entry in supplies.items()}
    resources = {resource.ref: resource for resource in draft.desired.resources}
    offers: dict[str, list[tuple[str, str, SecretKeyRef | None]]] = {}
    for resource, supplies in claimed.items():
        if resource in active:
            continue
        for key, source in supplies.items():
            offers.setdefault(key, []).append((resource, source.removeprefix(PENDING), None))
        for key in _unsure_keys(resources.get(resource), supplies):
            message = f"key {key} may be about to change, as {resource} supplies it; get that resource Ready"
            result.frozen[key] = Verdict(Reason.CREDENTIAL_MISSING, message)
    for resource, entries in active.items():
        for entry in entries:
            offers.setdefault(entry.key, []).append((resource, str(entry.secret_key_ref), entry.secret_key_ref))

    for key, offered in offers.items():
        held = {resource: claimed.get(resource, {}).get(key, "").removeprefix(PENDING) for resource, _, _ in offered}
        owner, winning, _ = min(offered, key=lambda offer: (held[offer[0]] != offer[1], not held[offer[0]]))
        result.suppliers[key] = owner
        agreeing = [(resource, ref) for resource, source, ref in offered if ref and source == winning]
        if (key, winning) not in recorded:
            result.new_source.add(key)
        if agreeing:
            result.feeds.append(Feed(key, agreeing[0][1], tuple(name for name, _ in agreeing), key in header_keys))
        for resource, source, ref in offered:
            if ref and source == winning:
                result.claims[resource][key] = source
            elif ref:
                result.refused.add((resource, key))
                message = f"key {key} is supplied by {owner} from Secret {winning}; use that source, or another key"
                draft.report.problem(resource, Reason.KEY_CONFLICT, message)
    return result


def _unsure_keys(resource: Resource[Any] | None, claimed: Mapping[str, str]) -> list[str]:
    """The keys of a resource that is suspended, not valid or gone, for which it may want another source."""
    if resource and resource.faults:
        return list(claimed)
    entries = resource.spec.secrets if resource and resource.spec else ()
    wanted = {entry.key: str(entry.secret_key_ref) for entry in entries}
    return [key for key, source in claimed.items() if source.startswith(PENDING) or wanted.get(key, source) != source]


def collect_leftovers(draft: Draft, suppliers: Mapping[str, str], awaited: Mapping[str, str]) -> dict[str, str]:
    """The left-behind keys that nothing needs any more. `awaited` maps keys to resources about to name them."""
    if not draft.leftovers and not draft.uninstalled:
        return {}
    workspace = draft.desired.workspace
    needs = dict.fromkeys(app_keys(workspace.spec if workspace else None), "the Workspace's OAuth app names it")
    needs |= draft.spared | {key: f"{resource} names it" for key, resource in awaited.items()}
    for name, debt in draft.debts.items():
        if not debt.removed and not draft.context.no_runtime:
            needs |= dict.fromkeys(debt.live_keys, f"connector {name} uses it until the restart")
    for row in draft.rows:
        needs |= dict.fromkeys(rows.named_keys(row), f"connector {rows.server_name(row)} names it")
    needs |= {key: f"{resource} supplies it" for key, resource in suppliers.items()}

    doomed = {key: owner for key, owner in draft.leftovers.items() if key not in needs and not is_reserved_key(key)}
    for resource, (server_name, keys) in draft.uninstalled.items():
        stored = sorted(keys & draft.actual.stored.keys())
        removed = listed(key for key in stored if key in doomed) or "none"
        kept = listed(f"{key} ({needs[key]})" for key in stored if key in needs) or "none"
        subject = f"Uninstalled connector {server_name}" if server_name else "The connector had not been installed"
        draft.report.note(resource, Happening.UNINSTALLED, f"{subject}. Keys removed: {removed}. Keys kept: {kept}")
    return doomed


def drop_unused_apps(draft: Draft, doomed: Mapping[str, str]) -> None:
    """An OAuth app that was set up in the UI goes with its secret, as in the runtime's own uninstall."""
    apps = rows.mapping(draft.document.get(APPS))
    if not doomed or not apps:
        return
    claimed = {claim.server_name: claim.row.app for claim in draft.actual.ownership.connectors.values() if claim.row}
    for row in draft.actual.document["connectors"]:
        server_name, key = rows.server_name(row), rows.reference_key(value_at(row, ("oauthClient", "clientSecret")))
        if not key or key not in doomed or draft.rows_named(server_name):
            continue
        # A crash after the intent leaves the row and no claim.
        of_client = (name for name in apps if value_at(apps, (name, "clientId")) == rows.client_id(row))
        name = claimed[server_name] if server_name in claimed else next(of_client, None)
        if name and (APPS, name) not in draft.workspace_claim.fields and value_at(draft.document, (APPS, name)):
            draft.document = with_value(draft.document, (APPS, name), None)
            draft.report.note(doomed[key], Happening.REVOKED, f"the OAuth app for {name} went with its last connector")


def stale_oauth_records(draft: Draft, purges: Iterable[str]) -> dict[str, str]:
    """Records issued for a row that is gone, or for its former host or client."""
    booted = draft.context.booted
    paid = {name for name, debt in draft.actual.ownership.debts.items() if debt.sign_out and debt.paid_by(booted)}
    unpaid = {name for name, debt in draft.debts.items() if debt.sign_out and draft.context.cleans_up_for(debt)}
    unpaid.update(purges)
    if not paid and not unpaid:
        return {}
    resources = draft.resources_by_server()
    stale = {}
    for key, stored in draft.actual.stored.items():
        server = oauth_server(key) or ""
        # What was written since the boot is a new sign-in. Start times are cut to whole seconds.
        if server in unpaid or (server in paid and stored.written < booted + 1):
            stale[key] = resources[server]
    return stale
