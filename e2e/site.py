"""One installation on the test control plane: a namespace, a work directory, the operator and the stand-in runtime."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import requests

from e2e import manifests
from e2e.control_plane import ApiError, ControlPlane
from e2e.manifests import GROUP, Body
from e2e.pod import Pod
from e2e.process_node import RING_VARIABLE, ProcessNode, runtime_deployment, write_runtime_config
from e2e.processes import free_ports, kill, spawn
from e2e.standin import codec
from e2e.standin.store import FileStore
from e2e.waiting import wait_for

ROOT = Path(__file__).resolve().parent.parent
COMMAND = (str(Path(sys.executable).with_name("nimblebrain-operator")),)
RUNTIME = "nimblebrain"
_PREFIXES = {"Secret": "/api/v1", "Pod": "/api/v1", "Event": "/api/v1", "Deployment": "/apis/apps/v1"}


def ready_condition(body: Body) -> Body:
    """Empty until the operator has reported on the object's current spec."""
    status = body.get("status", {})
    current = status.get("observedGeneration") == body["metadata"]["generation"]
    return next((c for c in status.get("conditions", ()) if c["type"] == "Ready" and current), {})


class Site:
    def __init__(self, plane: ControlPlane, namespace: str, directory: Path) -> None:
        self.plane, self.api, self.namespace, self.directory = plane, plane.api, namespace, directory
        self.work_dir = directory / "data"
        self.kubeconfig = plane.kubeconfig
        # Set it to start the operator with a service account in place of the kubeconfig.
        self.pod: Pod | None = None
        self.ring: list[str] = []
        self.former_keys: set[str] = set()
        self.node = ProcessNode(plane, namespace, self.work_dir)
        self.operator: subprocess.Popen[bytes] | None = None
        self._log = directory / "operator.log"
        self._has_runtime = False
        self._port = 0
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self.work_dir.mkdir(parents=True, exist_ok=True)
        self._log.touch()
        self.api.post("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_operator()
        self._stack.close()

    # Objects

    def path(self, kind: str, name: str = "") -> str:
        prefix = _PREFIXES.get(kind, f"/apis/{GROUP}/v1alpha1")
        return f"{prefix}/namespaces/{self.namespace}/{kind.lower()}s/{name}".rstrip("/")

    def get(self, kind: str, name: str = "default") -> Any:
        try:
            return self.api.get(self.path(kind, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def items(self, kind: str) -> list[Body]:
        return list(self.api.get(self.path(kind))["items"])

    def apply(self, *bodies: Body) -> None:
        for body in bodies:
            while not self._create_or_replace(body):
                pass

    def _create_or_replace(self, body: Body) -> bool:
        """False if someone else wrote the object in between."""
        kind, name = body["kind"], body["metadata"]["name"]
        try:
            if current := self.get(kind, name):
                self.api.put(self.path(kind, name), body | {"metadata": current["metadata"] | body["metadata"]})
            else:
                self.api.post(self.path(kind), body)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    def patch(self, kind: str, name: str, **fields: Any) -> None:
        self.api.patch(self.path(kind, name), fields)

    def delete(self, kind: str, name: str, *, wait: bool = True) -> None:
        self.api.delete(self.path(kind, name))
        if wait:
            wait_for(lambda: self.get(kind, name) is None, f"{kind}/{name} to go")

    def force_delete(self, kind: str, name: str) -> None:
        """As a person does who strips the finalizer. Stop the operator first."""
        self.patch(kind, name, metadata={"finalizers": None})
        self.delete(kind, name)

    def wait(self, kind: str, name: str, reason: str = "Reconciled", says: str = "", timeout: float = 30) -> Body:
        """Wait for the reason of an object's Ready condition, and return its status."""

        def reached() -> Body:
            body = self.get(kind, name)
            condition = ready_condition(body) if body else {}
            assert condition.get("reason") == reason and says in condition["message"], condition  # noqa: PT018
            return dict(body["status"])

        return wait_for(reached, f"{kind}/{name} to be {reason}", timeout)

    def wait_store(self, reason: str = "Reconciled", says: str = "", timeout: float = 30, **fields: Any) -> Body:
        def reached() -> Body:
            status = self.wait("CredentialStore", "default", reason, says, timeout)
            assert {name: status.get(name) for name in fields} == fields, status
            return status

        return wait_for(reached, f"the CredentialStore to have {fields}", timeout)

    def deploy(self, *bodies: Body) -> None:
        """Apply, and wait until each resource and the store are Ready."""
        self.apply(*bodies)
        for body in bodies:
            if body["apiVersion"].startswith(GROUP):
                self.wait(body["kind"], body["metadata"]["name"])
        self.wait_store()

    def events(self, reason: str) -> list[Body]:
        return [event for event in self.items("Event") if event["reason"] == reason]

    # The ring

    def set_ring(self, *keys: str) -> None:
        self.former_keys.update(self.ring)
        self.ring = list(keys)
        self.apply(manifests.secret("ring", labelled=False, **{RING_VARIABLE: ",".join(keys)}))

    def key_id(self, place: int = 0) -> str:
        return codec.kid(codec.parse_ring(self.ring[place])[0])

    # The volume, read with the stand-in's code rather than the operator's

    def files(self) -> FileStore:
        return FileStore(self.work_dir, codec.parse_ring(",".join(self.ring)) if self.ring else None)

    def workspace_id(self, name: str) -> str:
        return str(wait_for(lambda: self.get("Workspace", name)["status"].get("workspaceId"), f"the id of {name}"))

    def home(self, name: str) -> Path:
        return self.work_dir / "workspaces" / self.workspace_id(name)

    def document(self, name: str) -> Any:
        return json.loads((self.home(name) / "workspace.json").read_text())

    def value(self, name: str, key: str) -> str | None:
        return self.files().get(f"workspace:{self.workspace_id(name)}", key)

    def wait_value(self, name: str, key: str, value: str | None, timeout: float = 30) -> None:
        wait_for(lambda: self.value(name, key) == value, f"{key} of {name} to be {value}", timeout)

    # Processes

    def start_runtime(self, *, sealed: bool = True, wait: bool = True, **config: Any) -> None:
        write_runtime_config(self.work_dir, sealed=sealed, **config)
        self._stack.enter_context(self.node)
        self.apply(runtime_deployment(RUNTIME, "ring" if self.ring else None))
        self._has_runtime = True
        if wait:
            self.node.wait_ready()

    def start_operator(self, *options: str | Path, command: Sequence[str] = COMMAND, wait: bool = True) -> None:
        """The ring and runtime options follow what the site has, unless `options` gives them."""
        self._port = free_ports(1)[0]
        ring = ["--ring-secret", "ring"] if self.ring else ["--plaintext"]
        runtime = ["--runtime-deployment", RUNTIME] if self._has_runtime else ["--no-runtime"]
        arguments = [
            *("run", "--namespace", self.namespace, "--work-dir", self.work_dir, "--restart-delay", "0.3"),
            *("--listen", f"127.0.0.1:{self._port}", "--log-level", "debug"),
            *([] if {"--ring-file", "--ring-secret", "--plaintext"} & set(options) else ring),
            *([] if {"--runtime-deployment", "--no-runtime"} & set(options) else runtime),
            *options,
        ]
        self.spawn_operator([*command, *arguments])
        if wait:
            wait_for(lambda: self._alive() and self.probe("/readyz")[0] == 200, "the operator to be ready")

    def spawn_operator(self, command: Sequence[str | Path], **variables: str) -> None:
        environment = self._environment(self.kubeconfig) | variables
        if self.pod:
            del environment["KUBECONFIG"]
            command, environment = [*self.pod.launcher, *command], environment | self.pod.environment
        self.operator = spawn(command, self._log, env=environment)

    def use_pod(self, token: str, server: str | None = None) -> Pod:
        account, plane = self.directory / "account", self.plane
        self.pod = Pod(account, server or plane.server, plane.ca_file, self.namespace, token)
        return self.pod

    def stop_operator(self) -> int:
        assert self.operator
        self.operator.send_signal(signal.SIGTERM)
        return self.operator.wait(30)

    def kill_operator(self) -> None:
        if self.operator:
            kill(self.operator)

    def logs(self) -> str:
        return self._log.read_text()

    def probe(self, path: str) -> tuple[int, str]:
        with requests.Session() as session:
            session.trust_env = False
            try:
                response = session.get(f"http://127.0.0.1:{self._port}{path}", timeout=10)
            except requests.ConnectionError:
                return 0, ""
        return response.status_code, response.text

    def metric(self, series: str) -> float:
        lines = (line.rpartition(" ") for line in self.probe("/metrics")[1].splitlines())
        return next((float(value) for name, _, value in lines if name == f"nimblebrain_operator_{series}"), 0.0)

    def admin(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        """Run a command of the operator's CLI with an admin's credentials."""
        command = [*COMMAND, *arguments, "--namespace", self.namespace]
        return subprocess.run(command, env=self._environment(self.plane.kubeconfig), capture_output=True, text=True)

    def _environment(self, kubeconfig: Path) -> dict[str, str]:
        return {"PATH": os.environ["PATH"], "HOME": str(self.directory), "KUBECONFIG": str(kubeconfig)}

    def _alive(self) -> bool:
        if self.operator is None or self.operator.poll() is not None:
            raise RuntimeError(f"the operator exited:\n{self.logs()[-3000:]}")
        return True
