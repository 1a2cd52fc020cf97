"""Finishing a rotation: re-sealing what the runtime's boot sweep missed, and the archives, which it never visits."""

import time

from nimblebrain_operator.api.kinds import STORE_REF
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.ring_state import RingState
from nimblebrain_operator.errors import describe
from nimblebrain_operator.plan.outcome import Verdict
from nimblebrain_operator.store.census import sweep
from nimblebrain_operator.workdir.ownership import RingRecord
from nimblebrain_operator.workdir.survey import Survey

# A long sweep is done in slices, so that Secrets keep flowing meanwhile.
_SLICE_SECONDS = 0.2


def reseal_stragglers(survey: Survey, record: RingRecord, state: RingState, *, no_runtime: bool) -> None:
    may_seal = survey.census.plaintext and (no_runtime or record.seal_archives)
    if not may_seal and survey.census.opened.keys() <= {record.probe}:
        return
    deadline = time.monotonic() + _SLICE_SECONDS
    for scope, finding in list(survey.findings.items()):
        plaintext_too = no_runtime or (scope.archived and record.seal_archives)
        if finding.census.opened.keys() - {record.probe} or (finding.census.plaintext and plaintext_too):
            if time.monotonic() > deadline:
                state.unfinished = True
                return
            try:
                sweep(survey.volume.store, scope, STORE_REF, plaintext_too=plaintext_too)
            except OSError as error:
                # Its files keep their key in the ring, and hold up nothing else.
                state.problems.append(Verdict(Reason.VOLUME_ERROR, f"a file could not be re-sealed: {describe(error)}"))
            survey.visit([scope])
