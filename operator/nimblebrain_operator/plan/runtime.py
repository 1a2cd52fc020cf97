"""What the runtime's Deployment and Pods say about when it last booted, and whether it is safe to restart."""

import contextlib
import math
from dataclasses import dataclass

from nimblebrain_operator.api.common import RESTART_ANNOTATION
from nimblebrain_operator.times import from_iso
from nimblebrain_operator.workdir.json_files import Json

# Our annotation proves that a pod came after it, unless it is so far ahead that a clock must have jumped.
_MAX_CLOCK_SKEW = 300.0


@dataclass(frozen=True, slots=True)
class Runtime:
    # Identifies the containers that have started, running or not. Empty if none has.
    container: str = ""
    # No later than the start of the oldest of them.
    started: float = 0.0
    running: bool = False
    # Some pod is serving.
    serving: bool = False
    # Every pod is Ready, and none is on its way in or out.
    ready: bool = False
    # A rollout is under way, so a container will start without our asking.
    rolling: bool = False
    pods: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    unsafe: str | None = None
    # There is no Deployment of that name. If it is misspelt, a runtime may be up that we cannot see.
    absent: bool = False

    @property
    def sweeping(self) -> bool:
        return bool(self.pods) and not self.ready


NO_RUNTIME = Runtime(started=math.inf, ready=True)


def label_selector(deployment: Json) -> str:
    selector = deployment["spec"]["selector"]
    terms = [f"{name}={value}" for name, value in selector.get("matchLabels", {}).items()]
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    for term in selector.get("matchExpressions", []):
        terms.append(forms[term["operator"]].format(term["key"], ",".join(term.get("values", []))))
    return ",".join(terms)


def pods_of(deployment: Json, pods: list[Json]) -> list[Json]:
    """Its own live pods: the selector may match others, the operator's included."""
    name = deployment["metadata"]["name"]
    return [
        pod
        for pod in pods
        if pod["status"].get("phase") not in ("Succeeded", "Failed")
        and any(owner["name"].rpartition("-")[0] == name for owner in pod["metadata"].get("ownerReferences", []))
    ]


def read_runtime(deployment: Json, pods: list[Json], absent_at: dict[str, float]) -> Runtime:
    """`absent_at` has, by UID, the last time that each pod was seen not to exist yet."""
    pods = pods_of(deployment, pods)
    starts = [start for pod in pods for start in _starts(pod, absent_at.get(pod["metadata"]["uid"], 0.0))]
    leaving = any("deletionTimestamp" in pod["metadata"] for pod in pods)
    ready = [_is_ready(pod) for pod in pods]
    requested = _requested(deployment["spec"]["template"])
    unobserved = deployment["metadata"]["generation"] > deployment["status"].get("observedGeneration", 0)
    return Runtime(
        container=",".join(sorted(identity for identity, _, _ in starts)),
        started=min((started for _, started, _ in starts), default=0.0),
        running=any(running for _, _, running in starts),
        serving=any(ready),
        ready=bool(starts) and all(ready) and not leaving,
        rolling=leaving or unobserved or any(_requested(pod) != requested for pod in pods),
        pods=frozenset(pod["metadata"]["uid"] for pod in pods),
        nodes=frozenset(filter(None, (pod["spec"].get("nodeName") for pod in pods))),
        unsafe=_unsafe(deployment),
    )


def _unsafe(deployment: Json) -> str | None:
    name, spec = deployment["metadata"]["name"], deployment["spec"]
    if spec.get("paused"):
        return f"Deployment {name} is paused; run: kubectl rollout resume deployment/{name}"
    if spec["replicas"] > 1:
        return f"Deployment {name} has {spec['replicas']} replicas, which would race on the volume; set replicas: 1"
    if spec["strategy"]["type"] != "Recreate":
        return f"Deployment {name} would run two pods on the volume at once; set strategy: {{type: Recreate}}"
    return None


def _requested(pod: Json) -> str | None:
    requested: str | None = pod["metadata"].get("annotations", {}).get(RESTART_ANNOTATION)
    return requested


def _is_ready(pod: Json) -> bool:
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    statuses = pod["status"].get("containerStatuses", [])
    return conditions.get("Ready") == "True" and all("running" in status["state"] for status in statuses)


def _starts(pod: Json, absent_at: float) -> list[tuple[str, float, bool]]:
    """Every container counts, since a sidecar that restarts alone reloads nothing."""
    starts = []
    for status in pod["status"].get("containerStatuses", []):
        state = status["state"]
        last = state.get("running") or state.get("terminated") or status.get("lastState", {}).get("terminated") or {}
        if last.get("startedAt"):
            # The kubelet cuts start times to whole seconds; two other facts narrow that down.
            started = from_iso(last["startedAt"])
            bound = max(started, min(absent_at, started + 1))
            with contextlib.suppress(ValueError):
                requested = from_iso(_requested(pod) or "")
                bound = max(bound, requested) if requested < started + _MAX_CLOCK_SKEW else bound
            identity = f"{pod['metadata']['uid']}/{status['name']}/{status['restartCount']}"
            starts.append((identity, bound, "running" in state))
    return starts
