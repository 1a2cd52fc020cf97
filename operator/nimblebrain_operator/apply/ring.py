"""Follows the ring from tick to tick: keeps its history, and picks the key that is safe to seal with."""

import time
from dataclasses import replace

from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.abandon import clear_files, keys_to_abandon
from nimblebrain_operator.apply.probe import read_probe, write_probe
from nimblebrain_operator.apply.ring_state import RingState
from nimblebrain_operator.apply.stragglers import reseal_stragglers
from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.plan.abandon import Abandonment
from nimblebrain_operator.plan.ring import Assessment, assess, first_record, keys_in_use, observe, sealing_key
from nimblebrain_operator.plan.runtime import NO_RUNTIME, Runtime
from nimblebrain_operator.store.census import commonest_key
from nimblebrain_operator.store.ring import Ring, RingKey
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.workdir.ownership import KeyIds, RingRecord, write_record
from nimblebrain_operator.workdir.runtime_config import SEALING_OFF
from nimblebrain_operator.workdir.survey import Survey


class RingKeeper:
    def __init__(self, survey: Survey, retry_after: float | None = None) -> None:
        self._survey, self._volume, self._retry_after = survey, survey.volume, retry_after
        # Keys outlive their place in the ring for as long as files need them.
        self._held: dict[str, RingKey] = {}
        self._record: RingRecord | None = None
        self._surveyed_for: dict[str, object] = {}

    def step(self, ring: Ring | str, runtime: Runtime, abandonment: Abandonment) -> RingState:
        """`ring` is the reason when there is no valid one. `runtime` must have been read before this call."""
        state = RingState()
        if isinstance(ring, str):
            state.hold(Reason.INVALID_RING, f"{ring}. Every restart is held until then")
        try:
            try:
                self._record = self._record or self._volume.root_record().ring
            except UserError as error:
                state.hold(Reason.VOLUME_ERROR, describe(error))
            self._step(None if isinstance(ring, str) else ring, runtime, abandonment, state)
        except (OSError, UserError) as error:
            state.hold(Reason.VOLUME_ERROR, describe(error))
        return state

    def _step(self, ring: Ring | None, runtime: Runtime, abandonment: Abandonment, state: RingState) -> None:
        if ring and not self._held.keys() >= set(ring.ids):
            self._held |= {key.id: key for key in ring.keys}
            self._use(self._volume.store.sealer.sealing_id)
            self._survey.forget_locked()
        record = self._observe(ring, runtime)
        if record is None:
            self._survey_once("count", None)
            # With no ring and no history, this is still the key to restore or to abandon.
            probe = self._volume.store.probe()
            state.sealing_id = (probe.kid if probe else None) or commonest_key(self._survey.census, ())
            return
        state.ring_ids, state.sealing_id = record.seen[-1].key_ids, record.probe
        # Counted after the switch of keys, so that no write of ours can slip in behind the count.
        self._use(sealing_key(record, self._held))
        self._survey_once("count", (state.ring_ids, record.probe, runtime.container, runtime.ready))
        if ring and abandonment.keys and not state.holds_restarts:
            lost, delay = keys_to_abandon(self._survey, abandonment, record, runtime)
            state.problems += [delay] if delay else []
            record = self._abandon(lost, record, ring, runtime) if lost else record
        if ring:
            if runtime is NO_RUNTIME and record.probe is None and self._volume.config.sealing_off:
                state.hold(Reason.RUNTIME_RING_MISMATCH, SEALING_OFF)
            elif runtime is NO_RUNTIME:
                record = self._boot_in_its_place(record, ring)

        assessment = self._assess(record, runtime)
        if assessment.settled and self._volume.store.sealer.sealing_id:
            reseal_stragglers(self._survey, assessment.record, state, no_runtime=runtime is NO_RUNTIME)
            complete = not (state.unfinished or state.problems or self._survey.census.gaps)
            assessment = self._assess(replace(record, seal_archives=False) if complete else record, runtime)
        record = assessment.record
        self._held = {kid: key for kid, key in self._held.items() if kid in record.known}
        self._use(sealing_key(record, self._held))
        state.sealing_id, state.debts = record.probe, assessment.debts if runtime is not NO_RUNTIME else {}
        state.retirable = assessment.retirable if ring else ()
        state.problems += [assessment.problem] if assessment.problem else []
        state.holds_restarts |= assessment.holds_restarts
        if ring and record.probe is None and not record.fresh_start and not runtime.serving:
            state.boot_sealer = None if self._volume.config.sealing_off else Sealer.of(ring)
        self._save(record)

    def _assess(self, record: RingRecord, runtime: Runtime) -> Assessment:
        return assess(record, runtime, self._survey.census, time.time(), self._retry_after)

    def _observe(self, ring: Ring | None, runtime: Runtime) -> RingRecord | None:
        record = self._record
        ring_ids = ring.ids if ring else record.seen[-1].key_ids if record else None
        if ring_ids is None:
            return None
        probe = read_probe(self._volume.store)
        unsealed = probe and probe.value and not probe.kid and not (record and record.probe)
        kid = probe.kid if probe and not probe.broken else None
        if not kid and not unsealed:
            kid = self._replace_probe(record, ring_ids, runtime)
            if kid is None and record:
                record = replace(first_record(ring_ids, None, runtime, time.time()), fresh_start=record.fresh_start)
        record = record or first_record(ring_ids, kid, runtime, time.time())
        self._record = observe(record, ring_ids, kid, runtime, time.time())
        return self._record

    def _replace_probe(self, record: RingRecord | None, ring_ids: KeyIds, runtime: Runtime) -> str | None:
        """With no probe to ask, the sealed files say which key the runtime uses."""
        self._survey_once("guess", (ring_ids, runtime.container, runtime.ready))
        kid = commonest_key(self._survey.live_census(), ring_ids)
        if record and (record.probe is None or kid not in ring_ids):
            kid = record.probe
        if kid is None or kid in self._held:
            write_probe(self._volume.store, self._held, kid)
        return kid

    def _abandon(self, lost: frozenset[str], record: RingRecord, ring: Ring, runtime: Runtime) -> RingRecord:
        after = record
        if record.probe in lost:
            fresh = first_record(ring.ids, None, runtime, time.time())
            after = replace(fresh, fresh_start=True, seal_archives=record.seal_archives)
        after = replace(after, known={kid: damaged for kid, damaged in record.known.items() if kid not in lost})
        for kid in sorted(lost):
            clear_files(self._survey, kid, Sealer(self._held, sealing_key(after, self._held)))
        # The probe goes last: without it and the record, files under the new key would pass for the runtime's.
        self._save(after)
        if record.probe in lost:
            write_probe(self._volume.store, self._held, None)
        return after

    def _boot_in_its_place(self, record: RingRecord, ring: Ring) -> RingRecord:
        """With no runtime, moving the probe is all that a boot has to do: the stragglers are every file."""
        if (record.candidates, record.probe) == ((ring.ids,), ring.ids[0]):
            return record
        if keys_in_use(replace(record, probe=None), NO_RUNTIME, self._survey.census):
            return record
        self._save(record)
        write_probe(self._volume.store, self._held, ring.ids[0])
        self._use(ring.ids[0])
        return replace(first_record(ring.ids, ring.ids[0], NO_RUNTIME, time.time()), known=record.known)

    def _survey_once(self, purpose: str, occasion: object) -> None:
        if (purpose, occasion) not in self._surveyed_for.items():
            self._survey.run()
            self._surveyed_for[purpose] = occasion

    def _use(self, sealing_id: str | None) -> None:
        sealer = Sealer(dict(self._held), sealing_id)
        if sealer != self._volume.store.sealer:
            self._volume.store.sealer = sealer

    def _save(self, record: RingRecord) -> None:
        self._record = record
        root = self._volume.root_record()
        if root.ring != record:
            write_record(self._volume.root, replace(root, ring=record))
