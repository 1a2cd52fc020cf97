"""Which ring the runtime really holds, which key is safe to seal with, and which keys can go.

The runtime cannot be asked. The evidence is when its container started, the rings seen around that time, and the key
that its boot sweep left on the probe. Where that leaves doubt, every ring it may hold has to be satisfied.
"""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from nimblebrain_operator.api.common import ABANDON_ANNOTATION
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.outcome import Verdict, listed
from nimblebrain_operator.plan.runtime import Runtime
from nimblebrain_operator.store.census import Census
from nimblebrain_operator.workdir.ownership import Debt, KeyIds, RingRecord, Sighting

# What a restart that the ring asks for is called.
RING_SUBJECTS = ("key ring", "first sealing")
# Ends the message of a mismatch that may yet clear by itself. `ring rotate --wait` looks for it.
SECOND_TRY = "Its mount may only be late, so one more restart is due"


@dataclass(frozen=True, slots=True)
class Assessment:
    record: RingRecord
    # Keys that are in use and not in the ring.
    missing: KeyIds = ()
    problem: Verdict | None = None
    holds_restarts: bool = False
    debts: dict[str, Debt] = field(default_factory=dict)
    # The runtime has booted with the current ring and seals with its first key.
    settled: bool = False
    retirable: KeyIds = ()


def first_record(ring: KeyIds, probe: str | None, runtime: Runtime, now: float) -> RingRecord:
    """For a volume that we have no history of. `probe` is None if nothing is sealed yet.

    Its archives may be plaintext even if the rest is sealed, since no boot sweep visits them.
    """
    if probe == ring[0]:
        seen: tuple[Sighting, ...] = (Sighting(ring, 0.0),)
    else:
        seen = (Sighting((probe,) if probe else (), 0.0), Sighting(ring, now))
    known = dict.fromkeys(seen[0].key_ids + ring, 0)
    # A boot with a ring that lacks the probe's key leaves no trace, so it cannot be ruled out.
    candidates = (seen[0].key_ids, ring) if probe and probe not in ring else (seen[0].key_ids,)
    return RingRecord(seen, candidates, runtime.container, probe, known, len(seen) > 1, seal_archives=True)


def observe(record: RingRecord, ring: KeyIds | None, probe: str | None, runtime: Runtime, now: float) -> RingRecord:
    """Fold in what can be seen now. `ring` is None while it is not valid."""
    if ring and ring != record.seen[-1].key_ids:
        known = dict.fromkeys(ring, 0) | record.known
        record = replace(record, seen=(*record.seen, Sighting(ring, now)), known=known, awaited=True, retry_at=None)
    # Only a boot sweep moves the probe, and it moves it to the first key of its ring.
    moved = probe is not None and probe != record.probe
    movers = [i for i, sighting in enumerate(record.seen) if moved and sighting.key_ids[:1] == (probe,)]
    if runtime.container and runtime.container != record.container:
        # We see an edit late, so the container may have read the ring of its start time or any later one. An earlier
        # container may have moved the probe, so that rules out only the rings that came before.
        current = max((i for i, sighting in enumerate(record.seen) if sighting.since <= runtime.started), default=0)
        seen = record.seen[max([current, *movers[:1]]) :]
        candidates = tuple(dict.fromkeys(sighting.key_ids for sighting in seen))
        record = replace(record, seen=seen, candidates=candidates, container=runtime.container)
    elif moved:
        proven = [ids for ids in record.candidates if ids[:1] == (probe,)] or [record.seen[i].key_ids for i in movers]
        record = replace(record, candidates=tuple(dict.fromkeys(proven)) or record.candidates)
    return replace(record, probe=probe, fresh_start=False) if moved else record


def sealing_key(record: RingRecord, held: Container[str]) -> str | None:
    """A key that we hold and that the running runtime is certain to open."""
    if record.probe is None:
        first = record.seen[-1].key_ids[0]
        return first if record.fresh_start and first in held else None
    return record.probe if record.probe in held and all(record.probe in ids for ids in record.candidates) else None


def keys_in_use(record: RingRecord, runtime: Runtime, census: Census) -> KeyIds:
    """Keys outside the current ring that a restart would lose."""
    # A container that is still booting may be sealing everything under its first key.
    booting = {ids[0] for ids in record.candidates if ids} if runtime.running and not runtime.ready else set()
    return tuple(
        kid
        for kid in dict.fromkeys(filter(None, (record.probe, *record.known)))
        if kid not in record.seen[-1].key_ids
        and (kid == record.probe or kid in booting or census.gaps or _files_needing(kid, record, census))
    )


def assess(record: RingRecord, runtime: Runtime, census: Census, now: float, retry_after: float | None) -> Assessment:
    """`census` must be no older than the last change to `record`. `retry_after` is set for a mounted ring."""
    ring, since = record.seen[-1].key_ids, record.seen[-1].since
    missing = keys_in_use(record, runtime, census)
    loaded = record.candidates == (ring,)
    # A dropped key is watched until a boot has left it behind, as the live runtime may yet write under it.
    known = {
        kid: census.damaged[kid] if not census.locked[kid] else damaged
        for kid, damaged in record.known.items()
        if kid in ring or kid in missing or not loaded
    }
    record = replace(record, known=known, awaited=record.awaited and not (loaded and runtime.ready))
    subject = RING_SUBJECTS[record.probe is None]
    agrees = record.probe == ring[0]
    debts = {subject: Debt(since)} if record.awaited else {}
    if not loaded:
        # Whatever the clocks say, this container does not have the ring.
        debts = {subject: Debt(max(since, runtime.started + 0.001))}

    if missing and (missing[0] in known or not loaded):
        problem = Verdict(Reason.KEY_STILL_IN_USE, _still_in_use(missing, record, runtime, census))
        return Assessment(record, missing, problem, holds_restarts=True, debts=debts)
    if missing or (loaded and runtime.ready and not agrees):
        if retry_after is not None and record.retry_at is None:
            record = replace(record, retry_at=now + retry_after)
        if record.retry_at is not None and runtime.started < record.retry_at <= now:
            debts = {subject: Debt(record.retry_at)}
        again = not missing and record.retry_at is not None and runtime.started < record.retry_at
        problem = Verdict(Reason.RUNTIME_RING_MISMATCH, _mismatch(record, ring) + (f". {SECOND_TRY}" if again else ""))
        return Assessment(record, missing, problem, holds_restarts=bool(missing), debts=debts)
    settled = loaded and agrees and not runtime.sweeping
    unused = tuple(kid for kid in dict.fromkeys(ring) if kid != ring[0] and not census.sealed[kid])
    return Assessment(record, debts=debts, settled=settled, retirable=unused if settled and not census.gaps else ())


def _files_needing(kid: str, record: RingRecord, census: Census) -> int:
    return census.opened[kid] + max(0, census.locked[kid] - record.known.get(kid, 0))


def _still_in_use(missing: KeyIds, record: RingRecord, runtime: Runtime, census: Census) -> str:
    keys = listed(f"{kid} (files: {_files_needing(kid, record, census)})" for kid in missing)
    doubt = f" The count may be too low: {census.gaps[0]}." if census.gaps else ""
    return (
        f"the ring lacks key {keys}, which is still in use, so every restart is held.{doubt} "
        f"Put it back in the ring, behind the new key. {_where_to_find(missing, record, runtime)}. "
        "If it is lost for good, run: "
        f"kubectl annotate credentialstore default {ABANDON_ANNOTATION}={','.join(missing)}"
    )


def _where_to_find(missing: KeyIds, record: RingRecord, runtime: Runtime) -> str:
    has_it = [kid in ids for kid in missing for ids in record.candidates]
    if not runtime.running:
        return "No runtime is seen running, so take it from your backup"
    if all(has_it):
        return "The running pod's environment still has it"
    if any(has_it):
        return "The runtime may have started without it: look in its pod's environment, and else in your backup"
    return "The runtime has already restarted without it, so take it from your backup"


def _mismatch(record: RingRecord, ring: KeyIds) -> str:
    if record.probe is None:
        return (
            "the runtime booted without sealing the probe, so it has sealing off and values are held; set "
            "secrets.config.seal.keyEnv in nimblebrain.json, give it the ring in that variable, and restart it"
        )
    held = "" if record.probe in ring else ". Until that key is in the operator's ring, every restart is held"
    return (
        f"the runtime seals with key {record.probe} after booting, but the ring starts with {ring[0]}, so it reads "
        f"another ring or has sealing off; give both the same ring and restart the runtime{held}"
    )
