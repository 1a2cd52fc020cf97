"""The runtime's Deployment. It is always read live, since a restart must not rest on a stale view."""

import time
from collections.abc import Mapping

from nimblebrain_operator.api.common import RESTART_ANNOTATION
from nimblebrain_operator.controller import metrics
from nimblebrain_operator.controller.cluster import Cluster
from nimblebrain_operator.plan.restarts import Pacing, restart_due, unmet
from nimblebrain_operator.plan.runtime import Runtime, label_selector, read_runtime
from nimblebrain_operator.times import iso
from nimblebrain_operator.workdir.ownership import Debt

_DRIFT_MEMORY_SECONDS = 6 * 3600


class RuntimeDeployment:
    def __init__(self, cluster: Cluster, name: str, restart_delay: float) -> None:
        self._cluster, self.name, self._restart_delay = cluster, name, restart_delay
        self._drift_restarts: list[float] = []
        self._version = ""
        self._last_read = 0.0
        self._absent_at: dict[str, float] = {}

    async def read(self) -> Runtime:
        asked = time.time()
        deployment = await self._cluster.get("deployments", self.name)
        if deployment is None:
            return Runtime(absent=True)
        pods = await self._cluster.list_all("pods", labelSelector=label_selector(deployment))
        uids = [pod["metadata"]["uid"] for pod in pods]
        self._absent_at = {uid: self._absent_at.get(uid, self._last_read) for uid in uids}
        self._version, self._last_read = deployment["metadata"]["resourceVersion"], asked
        return read_runtime(deployment, pods, self._absent_at)

    def restart_due(self, pending: Mapping[str, Debt], runtime: Runtime, *, busy: bool) -> bool:
        now = time.time()
        self._drift_restarts = [when for when in self._drift_restarts if when > now - _DRIFT_MEMORY_SECONDS]
        pacing = Pacing(self._restart_delay, len(self._drift_restarts))
        return restart_due(unmet(pending.values(), runtime), runtime, pacing, now, busy=busy)

    async def restart(self, pending: Mapping[str, Debt]) -> None:
        """Fails if the Deployment has changed since it was read and found safe."""
        template = {"metadata": {"annotations": {RESTART_ANNOTATION: iso(time.time(), "microseconds")}}}
        patch = {"metadata": {"resourceVersion": self._version}, "spec": {"template": template}}
        await self._cluster.patch("deployments", self.name, patch)
        metrics.RESTARTS.inc()
        if all(debt.drift for debt in pending.values()):
            self._drift_restarts.append(time.time())
