"""From Secrets to stored keys, the same way in every scope."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from nimblebrain_operator.api.common import SOURCE_LABEL, SecretKeyRef
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.context import Context, Sources
from nimblebrain_operator.plan.outcome import Report, Verdict
from nimblebrain_operator.store.credentials import Stored
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.store.values import BadValueError, clean_value

NO_SEALING_KEY = (
    "values wait until the operator holds a key that the runtime is known to open; "
    "`kubectl get credentialstore -o wide` says what is needed"
)
_UNSEEN = Secret(b"")


@dataclass(frozen=True, slots=True)
class Feed:
    """One key, kept equal to one entry of a Secret."""

    key: str
    source: SecretKeyRef
    resources: tuple[str, ...]
    in_header: bool = False


@dataclass(frozen=True, slots=True)
class Put:
    feed: Feed
    value: Secret
    replaces: Stored | None
    drift: bool

    @property
    def changes_value(self) -> bool:
        """False if only the seal is wrong."""
        return self.replaces is None or self.replaces.value != self.value


@dataclass(slots=True)
class ValuePlan:
    puts: dict[str, Put] = field(default_factory=dict)
    # Key -> the resource behind the deletion.
    deletes: dict[str, str] = field(default_factory=dict)
    # Key -> its resource, where the value is right and the file's mode is not.
    restricts: dict[str, str] = field(default_factory=dict)
    # What each key holds once the plan is carried out. Next time it tells drift from a changed Secret.
    synced: dict[str, Secret] = field(default_factory=dict)
    # Key -> why its source gives no value.
    unresolved: dict[str, Verdict] = field(default_factory=dict)

    def withhold(self, key: str) -> None:
        del self.puts[key], self.synced[key]


def plan_values(
    feeds: Iterable[Feed],
    sources: Sources,
    stored: Mapping[str, Stored],
    synced: Mapping[str, Secret],
    context: Context,
    report: Report,
    new_source: Container[str] = (),
) -> ValuePlan:
    plan = ValuePlan()
    for feed in feeds:
        current = stored.get(feed.key)
        if current and not current.private:
            plan.restricts[feed.key] = feed.resources[0]
        value = _resolve(feed, sources, context)
        if current and current.failure == "not_a_file":
            value = Verdict(Reason.VOLUME_ERROR, f"something other than a file is stored as {feed.key}; move it away")
        if value is _UNSEEN and current and feed.key not in new_source:
            continue
        if not isinstance(value, Verdict):
            if current and current.value == value and (current.kid or not context.sealer.sealing_id):
                plan.synced[feed.key] = value
                continue
            unseals = context.sealer.plaintext and current and current.kid
            if (context.sealer.can_write and not unseals) or context.assume_sources:
                plan.puts[feed.key] = Put(feed, value, current, drift=synced.get(feed.key) == value)
                plan.synced[feed.key] = value
                continue
            value = Verdict(Reason.AWAITING_RESTART, NO_SEALING_KEY)
        plan.unresolved[feed.key] = value
        for resource in feed.resources:
            report.problem(resource, value.reason, value.message)
    return plan


def _resolve(feed: Feed, sources: Sources, context: Context) -> Secret | Verdict:
    name, entry = feed.source.name, feed.source.key
    if name == context.ring_secret:
        return Verdict(Reason.INVALID_SPEC, f"Secret {name} is the ring, which is never a source; name another Secret")
    secret = sources.get(name)
    if secret is None and context.assume_sources:
        return _UNSEEN
    if secret is None:
        fix = f"create it, or run: kubectl label secret {name} {SOURCE_LABEL}=true"
        return Verdict(Reason.SECRET_NOT_FOUND, f"Secret {name} does not exist or has not opted in as a source; {fix}")
    if entry not in secret:
        return Verdict(
            Reason.SECRET_NOT_FOUND, f"Secret {name} has no key {entry}; add it, or correct secretKeyRef.key"
        )
    try:
        return clean_value(secret[entry], context.sealer, in_header=feed.in_header)
    except BadValueError as error:
        return Verdict(Reason.INVALID_SECRET_VALUE, f"key {entry} of Secret {name} {error}")
