"""What is measured, and the load that is put on it."""

import asyncio
import ctypes
import os
import random
import struct
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.client import CONCURRENCY, Client
from e2e.manifests import bearer, secret, workspace
from e2e.site import ROOT, Site
from e2e.standin import codec
from e2e.waiting import wait_for

_PROVISION_TIMEOUT = 300
_IN_MOVED_TO = 0x80
_EVENT = struct.Struct("iIII")


async def in_parallel(call: Callable[[Any], Awaitable[None]], items: Iterable[Any]) -> None:
    pending = iter(items)

    async def work() -> None:
        for item in pending:
            await call(item)

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


def peak_mebibytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


class Renames:
    """When files are renamed into place, which is after their content has been synced."""

    def __init__(self, directories: Iterable[Path]) -> None:
        libc = ctypes.CDLL(None)
        self._fd, self._waiting = libc.inotify_init1(os.O_NONBLOCK), dict[str, asyncio.Future[float]]()
        for directory in directories:
            assert libc.inotify_add_watch(self._fd, os.fsencode(directory), _IN_MOVED_TO) > 0
        asyncio.get_running_loop().add_reader(self._fd, self._read)

    def expect(self, name: str) -> "asyncio.Future[float]":
        return self._waiting.setdefault(name, asyncio.get_running_loop().create_future())

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._fd)
        os.close(self._fd)

    def _read(self) -> None:
        now, data, offset = time.perf_counter(), os.read(self._fd, 1 << 20), 0
        while offset < len(data):
            start = offset + _EVENT.size
            offset = start + _EVENT.unpack_from(data, offset)[3]
            if future := self._waiting.pop(data[start:offset].rstrip(b"\0").decode(), None):
                future.set_result(now)


class Subject:
    """The operator or a baseline, in a namespace of its own."""

    def __init__(self, site: Site, client: Client, kind: str, workspaces: int, connectors: int) -> None:
        self.site, self.client, self.kind, self.workspaces = site, client, kind, workspaces
        self.names = [f"c{number}" for number in range(connectors)]
        self.writes: Counter[str] = Counter()
        self.provision_cpu = 0.0

    @property
    def pid(self) -> int:
        assert self.site.operator
        return self.site.operator.pid

    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def start(self) -> None:
        site, plane = self.site, self.site.plane
        if self.kind == "operator":
            if not site.ring:
                site.set_ring(codec.generate_key())
            site.start_operator("--log-level", "info")
            return
        floor = ["benchmarks.floor", plane.server, plane.ca_file, site.namespace, site.work_dir]
        textbook = ["kopf", "run", "--namespace", site.namespace, "--standalone", "-m", "benchmarks.textbook"]
        command = [sys.executable, "-m", *(floor if self.kind == "floor" else textbook)]
        site.spawn_operator(command, TOKEN=plane.token, DIRECTORY=str(site.work_dir), PYTHONPATH=str(ROOT))
        wait_for(lambda: "watching" in site.logs() or "authentication has finished" in site.logs(), self.kind)

    async def quiet(self) -> None:
        """Wait until the process has stopped working."""
        while True:
            before = self.cpu_seconds()
            await asyncio.sleep(1.5)
            if self.cpu_seconds() - before < 0.03:
                return

    async def provision(self) -> float:
        """Seconds from the first create to the last Ready. The Secrets are there already."""
        await in_parallel(self._create, (secret(name, token=os.urandom(24).hex()) for name in self.names))
        await self.quiet()
        # Dealt out in turn, so that no workspace gets its connectors in one piece.
        installs = [bearer(name, f"w{number % self.workspaces}") for number, name in enumerate(self.names)]
        watcher = asyncio.create_task(self._all_ready())
        used, started = self.cpu_seconds(), time.perf_counter()
        await in_parallel(self._create, [*(workspace(f"w{number}") for number in range(self.workspaces)), *installs])
        finished = await asyncio.wait_for(watcher, _PROVISION_TIMEOUT)
        self.provision_cpu = self.cpu_seconds() - used
        return finished - started

    async def latencies(self, samples: int) -> list[float]:
        """Milliseconds from sending a Secret patch to its file, 50 times a second."""
        renames, results = self._renames(), []
        for name in random.choices(self.names, k=samples):
            landed, started = renames.expect(f"{name}.token"), time.perf_counter()
            await self._change(name)
            results.append((await landed - started) * 1000)
            await asyncio.sleep(0.02)
        renames.close()
        return results

    async def burst(self) -> tuple[float, float]:
        """Seconds until the API server has taken a change to every Secret, and until the last file."""
        renames = self._renames()
        landed, started = [renames.expect(f"{name}.token") for name in self.names], time.perf_counter()
        await in_parallel(self._change, self.names)
        accepted = time.perf_counter() - started
        written = max(await asyncio.gather(*landed)) - started
        renames.close()
        return accepted, written

    async def idle(self, seconds: float) -> tuple[float, int]:
        """Percent of a core, and objects written."""

        def versions() -> set[str]:
            kinds = ("Workspace", "ConnectorInstall", "CredentialStore", "Event")
            return {body["metadata"]["resourceVersion"] for kind in kinds for body in self.site.items(kind)}

        await self.quiet()
        before, used = versions(), self.cpu_seconds()
        await asyncio.sleep(seconds)
        return (self.cpu_seconds() - used) / seconds * 100, len(versions() - before)

    def ring_lag(self) -> float:
        """Seconds from a new ring to its mention in the status. The new key comes last, so nothing is re-sealed."""
        self.site.set_ring(self.site.ring[0], codec.generate_key())
        started, added = time.perf_counter(), self.site.key_id(1)
        wait_for(lambda: added in str(self.site.get("CredentialStore")["status"]["keys"]), "the new key")
        return time.perf_counter() - started

    def drift_lag(self) -> float:
        """Seconds from deleting a managed file to its return."""
        path = self.site.home("w0") / "credentials/secrets/c0.token"
        path.unlink()
        started = time.perf_counter()
        wait_for(path.exists, "the repair")
        return time.perf_counter() - started

    def cold_start(self) -> tuple[float, float]:
        """Seconds until every workspace has had a pass, and peak memory."""
        self.site.stop_operator()
        started = time.perf_counter()
        self.start()
        wait_for(lambda: self.site.metric("reconcile_duration_seconds_count") >= self.workspaces, "a full pass", 300)
        return time.perf_counter() - started, peak_mebibytes(self.pid)

    def _renames(self) -> Renames:
        return Renames([self.site.work_dir, *self.site.work_dir.glob("workspaces/*/credentials/secrets")])

    async def _create(self, body: dict[str, Any]) -> None:
        await self.client.send("POST", self.site.path(body["kind"]), body)

    async def _change(self, name: str) -> None:
        await self.client.send("PATCH", self.site.path("Secret", name), {"stringData": {"token": os.urandom(24).hex()}})

    async def _all_ready(self) -> float:
        waiting = set(self.names)
        async for event in self.client.watch(self.site.path("ConnectorInstall")):
            name, conditions = event["object"]["metadata"]["name"], event["object"]["status"].get("conditions", ())
            self.writes[name] += event["type"] == "MODIFIED"
            if any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions):
                waiting.discard(name)
            if not waiting:
                break
        return time.perf_counter()
