"""Takes the ring keeper's place under `--plaintext`, and stops writing values once the store turns out sealed."""

import contextlib
from collections.abc import Collection

from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.ring_state import RingState
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.plan.runtime import Runtime
from nimblebrain_operator.store.ring import Ring
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.workdir.runtime_config import MAIN_CONFIG
from nimblebrain_operator.workdir.survey import Survey


class PlaintextKeeper:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        survey.run()
        if problem := self._problem():
            raise UserError(f"--plaintext is refused: {problem}")

    def step(self, ring: Ring | str, runtime: Runtime, abandoned: Collection[str]) -> RingState:
        state = RingState()
        if problem := self._problem():
            state.hold(Reason.RUNTIME_RING_MISMATCH, problem)
        if self._survey.volume.store.sealer.plaintext != (not state.problems):
            self._survey.volume.store.sealer = Sealer(plaintext=not state.problems)
        return state

    def _probe_sealed(self) -> bool:
        with contextlib.suppress(OSError):
            return bool((probe := self._survey.volume.store.probe()) and probe.kid)
        return False

    def _problem(self) -> str | None:
        volume, fix = self._survey.volume, "give the ring with --ring-secret or --ring-file"
        if self._survey.census.sealed or self._probe_sealed():
            return f"the store holds sealed files, and sealing is one-way; {fix}"
        return f"{MAIN_CONFIG} turns sealing on; {fix}" if volume.config.ring_variable else None
