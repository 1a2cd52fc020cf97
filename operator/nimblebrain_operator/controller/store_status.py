"""The CredentialStore's status: the state of the ring, of the files and of restarts, at a glance."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from nimblebrain_operator.api.credential_store import StoreSpec
from nimblebrain_operator.api.kinds import STORE_REF, Resource
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.ring_state import RingState
from nimblebrain_operator.apply.store import StoreOutcome
from nimblebrain_operator.controller import metrics
from nimblebrain_operator.controller.cluster import Body
from nimblebrain_operator.controller.options import Options
from nimblebrain_operator.controller.status import stored_key
from nimblebrain_operator.errors import one_line
from nimblebrain_operator.plan.outcome import SUSPENDED, Report, Verdict, listed
from nimblebrain_operator.plan.restarts import unmet
from nimblebrain_operator.plan.runtime import Runtime
from nimblebrain_operator.store.census import Census
from nimblebrain_operator.workdir.ownership import Debt

_MAX_LISTED = 50


@dataclass(frozen=True)
class StoreState:
    options: Options
    ring: RingState
    census: Census
    values: StoreOutcome
    runtime: Runtime
    pending: dict[str, Debt]
    # What stands in the way of a restart, besides the state of the Deployment.
    obstacles: list[str]
    orphans: list[str]
    reentry: list[str]

    def fields(self) -> Body:
        ring, census, options, sealed = self.ring, self.census, self.options, self.census.sealed
        outside = sum(count for kid, count in sealed.items() if kid not in ring.ring_ids)
        return {
            "sealingKeyId": ring.sealing_id,
            "keys": [{"id": kid, "files": sealed[kid], "retirable": kid in ring.retirable} for kid in ring.ring_ids],
            "ringSecret": options.ring_secret and {"name": options.ring_secret, "key": options.ring_secret_key},
            "olderKeyFiles": sum(sealed[kid] for kid in set(ring.ring_ids) - {ring.sealing_id}),
            "retirableKeys": len(ring.retirable),
            "sealedFiles": None if census.gaps else sealed.total() + census.damaged.total(),
            "plaintextFiles": census.plaintext,
            "unreadableFiles": outside + census.damaged.total() + census.malformed + len(census.gaps),
            "secrets": [
                stored_key(key, written) | ({"userId": scope.id} if scope.id else {})
                for (scope, key), written in sorted(self.values.written.items())
            ],
            "pendingRestart": _capped(self.pending),
            "orphans": _capped(sorted(self.orphans)),
            "needsReentry": _capped(self.reentry),
        }

    def verdict(self, store: Resource[StoreSpec]) -> Verdict:
        # Suspending stops our writes. It does not make a ring that has lost a key safe.
        if store.suspended:
            return Report({STORE_REF: self.ring.problems}).verdict(STORE_REF, "") if self.ring.problems else SUSPENDED
        problems = list(self.ring.problems)
        needs_restart = bool(unmet(self.pending.values(), self.runtime))
        unsafe = [self.runtime.unsafe] if needs_restart and self.runtime.unsafe else self.obstacles
        if self.pending and unsafe:
            problems.append(Verdict(Reason.RESTART_UNSAFE, f"the restart is held: {listed(unsafe, '. ', limit=3)}"))
        if store.invalid:
            problems.append(Verdict(Reason.INVALID_SPEC, store.invalid))
        problems += self.values.report.problems.get(STORE_REF, ())
        if self.pending or self.runtime.absent:
            # Held values point to this status for their reason, so here it takes their place.
            problems = [problem for problem in problems if problem.reason is not Reason.AWAITING_RESTART]
            problems.append(Verdict(Reason.AWAITING_RESTART, self._awaiting(needs_restart)))
        return Report({STORE_REF: problems}).verdict(STORE_REF, self._all_is_well())

    def _all_is_well(self) -> str:
        if self.options.plaintext:
            return "values are stored in plaintext"
        remarks = [f"values are sealed under key {self.ring.sealing_id}"]
        if self.census.gaps:
            remarks.append(f"no key is retirable while part of the volume cannot be read: {self.census.gaps[0]}")
        if self.census.plaintext:
            remarks.append("some files that the operator did not write are plaintext; `check` names them")
        return "; ".join(remarks)

    def _awaiting(self, needs_restart: bool) -> str:
        deployment = f"deployment/{self.options.runtime_deployment}"
        if self.runtime.absent:
            return f"{deployment} does not exist; create it, or correct --runtime-deployment (runtime.deployment)"
        if not self.runtime.pods and not self.runtime.rolling:
            return f"{deployment} has no pod; the changes load once it is created or scaled up"
        if not needs_restart:
            return f"waiting for {deployment} to become Ready with the changes; if it does not, read its logs"
        if not self.options.automatic_restart:
            return f"restarts are manual; run: kubectl rollout restart {deployment}"
        return f"{deployment} restarts once changes have stopped arriving"


def publish(fields: Body) -> None:
    metrics.SEALED_FILES.clear()
    for key in fields["keys"]:
        metrics.SEALED_FILES.labels(key["id"]).set(key["files"])
    metrics.OLDER_KEY_FILES.set(fields["olderKeyFiles"])
    metrics.PLAINTEXT_FILES.set(fields["plaintextFiles"])
    metrics.UNREADABLE_FILES.set(fields["unreadableFiles"])
    metrics.RESTART_PENDING.set(bool(fields["pendingRestart"]))


def _capped(items: Iterable[str]) -> list[str]:
    return [one_line(item) for item in itertools.islice(items, _MAX_LISTED)]
