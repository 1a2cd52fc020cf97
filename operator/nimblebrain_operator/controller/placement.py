"""Keeping the operator's pod on the runtime's node."""

import logging

from nimblebrain_operator.controller.cluster import Cluster
from nimblebrain_operator.plan.runtime import Runtime

logger = logging.getLogger(__name__)


async def follow_runtime(cluster: Cluster, runtime: Runtime, pod_name: str, node_name: str) -> bool:
    """A ReadWriteOnce volume cannot attach to the runtime's new node while our pod holds it here."""
    if not runtime.nodes or node_name in runtime.nodes:
        return False
    logger.warning("The runtime moved to node %s; deleting this pod so that the volume can follow", min(runtime.nodes))
    await cluster.delete("pods", pod_name)
    return True
