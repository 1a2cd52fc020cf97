"""Takes the ring keeper's place under `--plaintext`, and stops writing values once the store turns out sealed."""

from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.ring_state import RingState
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.plan.abandon import Abandonment
from nimblebrain_operator.plan.runtime import Runtime
from nimblebrain_operator.store.names import INSTANCE
from nimblebrain_operator.store.ring import Ring
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.workdir.sealing import why_sealed
from nimblebrain_operator.workdir.survey import Survey


class PlaintextKeeper:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        survey.run()
        if problem := self._problem():
            raise UserError(f"--plaintext is refused: {problem}")

    def step(self, ring: Ring | str, runtime: Runtime, abandonment: Abandonment) -> RingState:
        state = RingState()
        # The config changes before the boot that seals, so it is not left to the slower poll.
        self._survey.visit([INSTANCE])
        if problem := self._problem():
            state.hold(Reason.RUNTIME_RING_MISMATCH, problem)
        if self._survey.volume.store.sealer.plaintext != (not state.problems):
            self._survey.volume.store.sealer = Sealer(plaintext=not state.problems)
        return state

    def _problem(self) -> str | None:
        why = why_sealed(self._survey.volume, self._survey.census)
        return why and f"{why}; give the ring with --ring-secret or --ring-file"
