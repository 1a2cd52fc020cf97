"""When a lost key may be given up. A runtime that holds it opens nothing from then on, so a restart has to follow."""

from dataclasses import dataclass

from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.outcome import Verdict, listed
from nimblebrain_operator.plan.ring import keys_in_use
from nimblebrain_operator.plan.runtime import Runtime
from nimblebrain_operator.store.census import Census
from nimblebrain_operator.workdir.ownership import RingRecord


@dataclass(frozen=True, slots=True)
class Abandonment:
    """What the CredentialStore asks for."""

    keys: frozenset[str] = frozenset()
    suspended: bool = False
    # Instance keys that can be written again from their source.
    supplied: frozenset[str] = frozenset()


def abandoned_keys(annotation: str) -> frozenset[str]:
    return frozenset(annotation.replace(",", " ").split())


def plan_abandonment(
    request: Abandonment, record: RingRecord, runtime: Runtime, census: Census, boot_problems: list[str]
) -> tuple[frozenset[str], Verdict | None]:
    """The keys to give up now, or why they wait. `boot_problems` are those that would be left afterwards."""
    missing = keys_in_use(record, runtime, census)
    in_use = request.keys.intersection(missing)
    obstacles = ["spec.suspend is true"] if request.suspended else []
    if (runtime.running or runtime.absent) and any(in_use.intersection(ids) for ids in record.candidates):
        obstacles += ["the runtime's Deployment does not exist"] if runtime.absent else []
        obstacles += [runtime.unsafe] if runtime.unsafe else []
        obstacles += [f"key {kid} is missing too" for kid in missing if kid not in in_use]
        obstacles += boot_problems
    if not obstacles:
        return in_use | {kid for kid in request.keys - set(record.seen[-1].key_ids) if census.sealed[kid]}, None
    why = f"key {listed(sorted(in_use))} is abandoned only once a restart can follow: {listed(obstacles, '. ', 3)}"
    return frozenset(), Verdict(Reason.KEY_STILL_IN_USE, why) if in_use else None
