"""What one look at the ring found, for the status and for the decision to restart."""

from dataclasses import dataclass, field

from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.plan.outcome import Verdict
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.workdir.ownership import Debt, KeyIds


@dataclass(slots=True)
class RingState:
    ring_ids: KeyIds = ()
    sealing_id: str | None = None
    retirable: KeyIds = ()
    debts: dict[str, Debt] = field(default_factory=dict)
    problems: list[Verdict] = field(default_factory=list)
    holds_restarts: bool = False
    # For a missing instance key, which a runtime may need before it can boot and seal the probe.
    boot_sealer: Sealer | None = None
    # More files wait to be re-sealed.
    unfinished: bool = False

    def hold(self, reason: Reason, message: str) -> None:
        self.problems.append(Verdict(reason, message))
        self.holds_restarts = True
