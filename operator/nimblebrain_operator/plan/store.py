"""The plan for instance and user scope: the CredentialStore against the root of the work directory."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from nimblebrain_operator.api.credential_store import StoreSpec
from nimblebrain_operator.api.kinds import STORE_REF, Resource
from nimblebrain_operator.plan.context import Context, Sources
from nimblebrain_operator.plan.outcome import Happening, Report
from nimblebrain_operator.plan.values import Feed, ValuePlan, plan_values
from nimblebrain_operator.store.credentials import Stored
from nimblebrain_operator.store.names import INSTANCE, Scope
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir.ownership import Debt, RootRecord


@dataclass(slots=True)
class StorePlan:
    intent: RootRecord
    settled: RootRecord
    report: Report
    values: dict[Scope, ValuePlan] = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)


def instance_subject(key: str) -> str:
    return f"instance key {key}"


def store_feeds(store: Resource[StoreSpec] | None) -> dict[Scope, list[Feed]]:
    if store is None or store.spec is None or store.suspended or store.deleting:
        return {}
    supplies = {INSTANCE: store.spec.secrets} | {Scope.user(user.user_id): user.secrets for user in store.spec.users}
    return {
        scope: [Feed(entry.key, entry.secret_key_ref, (STORE_REF,)) for entry in entries]
        for scope, entries in supplies.items()
    }


def supplied_instance_keys(store: Resource[StoreSpec], sources: Sources, context: Context) -> frozenset[str]:
    """Those whose source is there and fit to store. `context` must be able to write."""
    return frozenset(plan_values(store_feeds(store).get(INSTANCE, ()), sources, {}, {}, context, Report()).puts)


def plan_store(
    store: Resource[StoreSpec] | None,
    sources: Sources,
    record: RootRecord,
    stored: Mapping[Scope, Mapping[str, Stored]],
    synced: Mapping[Scope, Mapping[str, Secret]],
    context: Context,
    boot_sealer: Sealer | None = None,
) -> StorePlan:
    """`stored` has every scope that can be read. `boot_sealer` seals a missing instance key for a first boot."""
    report, feeds = Report(), store_feeds(store)
    values = {}
    for scope in feeds.keys() & stored.keys():
        early = [feed for feed in feeds[scope] if boot_sealer and scope == INSTANCE and feed.key not in stored[scope]]
        usual = [feed for feed in feeds[scope] if feed not in early] if early else feeds[scope]
        values[scope] = plan_values(usual, sources, stored[scope], synced.get(scope, {}), context, report)
        if boot_sealer and early:
            values[scope].puts |= plan_values(early, sources, {}, {}, replace(context, sealer=boot_sealer), report).puts

    debts = {subject: debt for subject, debt in record.debts.items() if not debt.paid_by(context.booted)}
    for key, put in values[INSTANCE].puts.items() if INSTANCE in values and not context.no_runtime else ():
        if put.changes_value:
            subject = instance_subject(key)
            debts[subject] = Debt(drift=put.drift and debts.get(subject, Debt(drift=True)).drift)

    def gone(scope: Scope, key: str) -> bool:
        return scope in stored and key not in stored[scope]

    def ours(scope: Scope, claimed: Container[str]) -> set[str]:
        """A listed key is ours only once it has held our value."""
        plan = values.get(scope, ValuePlan())
        keys = (feed.key for feed in feeds.get(scope, ()))
        return {key for key in keys if key in claimed or key in plan.synced or key in plan.puts}

    # A missing instance key stops the runtime from booting, so one that is dropped is only reported.
    listed = {feed.key for feed in feeds.get(INSTANCE, ())}
    instance = ours(INSTANCE, record.instance) | {key for key in record.instance if not gone(INSTANCE, key)}
    paused = store is not None and not feeds and not store.deleting
    orphans = [instance_subject(key) for key in sorted(instance - listed) if not paused]

    uid = store.uid if store else ""
    claims = {
        scope.id: dict.fromkeys(sorted(held), uid)
        for scope in feeds
        if scope != INSTANCE and (held := ours(scope, record.users.get(scope.id, ())))
    }
    before = {user_id: dict(keys) for user_id, keys in claims.items()}
    for user_id, keys in record.users.items():
        scope = Scope.user(user_id)
        for key, owner_uid in keys.items():
            if key in claims.get(user_id, ()):
                # Manifests applied without a cluster have no UID to record.
                before[user_id][key] = claims[user_id][key] = uid or owner_uid
                continue
            if gone(scope, key) and not context.sweeping:
                continue
            before.setdefault(user_id, {})[key] = owner_uid
            # Under another UID the store was deleted or is being restored, which is no request to revoke.
            revoked = bool(feeds) and uid in (owner_uid, "") and scope in stored
            if revoked and key in stored[scope]:
                values.setdefault(scope, ValuePlan()).deletes[key] = STORE_REF
                report.note(STORE_REF, Happening.REVOKED, f"key {key} of user {user_id} was removed with its entry")
            if not revoked or context.sweeping:
                claims.setdefault(user_id, {})[key] = owner_uid
            if not revoked and not paused and not gone(scope, key):
                orphans.append(f"key {key} of user {user_id}")

    intent = replace(record, instance=tuple(sorted(instance)), users=before, debts=debts)
    return StorePlan(intent, replace(intent, users=claims), report, values, orphans)
