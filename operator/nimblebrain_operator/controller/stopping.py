"""Stopping the operator's own Deployment, so that it cannot put back the finalizers that `release` drops."""

import asyncio
import time
from http import HTTPStatus

from nimblebrain_operator.controller.cluster import ApiError, Cluster
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.plan.runtime import label_selector, pods_of

_STOP_SECONDS = 120


async def scale_to_zero(cluster: Cluster, name: str) -> bool:
    """Returns once its pods are gone. False if there is no such Deployment."""
    try:
        deployment = await cluster.patch("deployments", name, {"spec": {"replicas": 0}})
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return False
    deadline = time.monotonic() + _STOP_SECONDS
    while pods_of(deployment, await cluster.list_all("pods", labelSelector=label_selector(deployment))):
        if time.monotonic() > deadline:
            raise UserError(f"the pods of deployment/{name} did not stop within {_STOP_SECONDS} s; look at their node")
        await asyncio.sleep(0.25)
    return True
