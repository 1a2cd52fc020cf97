"""Prints one line for each measurement. Linux only, and it needs to make mount namespaces."""

import argparse
import contextlib
import itertools
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import uvloop

from benchmarks.client import Client
from benchmarks.commands import help_seconds, time_commands
from benchmarks.subjects import Subject, peak_mebibytes
from e2e.control_plane import ControlPlane
from e2e.site import ROOT, Site

PARTS = ("provision", "secrets", "wide", "scale", "commands")


def report(what: str, figures: str) -> None:
    print(f"{what:58}{figures}", flush=True)


def spread(values: Iterable[float]) -> str:
    ordered = sorted(values)
    return f"{ordered[0]:.2f} to {ordered[-1]:.2f}"


class Bench:
    def __init__(self, plane: ControlPlane, client: Client, directory: Path, rounds: int) -> None:
        self._plane, self._client, self._directory, self._rounds = plane, client, directory, rounds
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def subject(self, kind: str, workspaces: int, connectors: int, *, in_pod: bool = True) -> Iterator[Subject]:
        name = f"{kind}-{next(self._numbers)}"
        with Site(self._plane, name, self._directory / name) as site:
            if in_pod:
                site.use_pod(self._plane.token)
            subject = Subject(site, self._client, kind, workspaces, connectors)
            subject.start()
            yield subject

    async def provision(self) -> None:
        results: dict[str, list[tuple[float, ...]]] = {"floor": [], "textbook": [], "operator": []}
        for _, kind in itertools.product(range(self._rounds), results):
            with self.subject(kind, 100, 1000) as subject:
                await subject.quiet()
                empty, seconds = peak_mebibytes(subject.pid), await subject.provision()
                writes = statistics.mean(subject.writes.values())
                results[kind].append((seconds, empty, peak_mebibytes(subject.pid), writes))
        for kind, rounds in results.items():
            seconds, empty, peak, writes = map(statistics.median, zip(*rounds, strict=True))
            memory = f"{peak:.0f} MiB ({empty:.0f} with no objects)"
            report(
                f"1,000 installs, {kind}",
                f"{seconds:.2f} s ({spread(r[0] for r in rounds)}), {memory}, {writes:.2f} writes each",
            )
        with self.subject("operator", 100, 1000, in_pod=False) as subject:
            await subject.provision()
            report("1,000 installs, operator with a kubeconfig", f"{peak_mebibytes(subject.pid):.0f} MiB")

    async def secrets(self) -> None:
        with self.subject("floor", 100, 1000) as floor, self.subject("operator", 100, 1000) as operator:
            for subject in (floor, operator):
                await subject.provision()
            await self._latencies({"floor": floor, "1,000 connectors": operator})
            bursts: dict[Subject, list[tuple[float, float]]] = {floor: [], operator: []}
            for _, subject in itertools.product(range(self._rounds), bursts):
                await operator.quiet()
                bursts[subject].append(await subject.burst())
            for subject, rounds in bursts.items():
                accepted, written = map(statistics.median, zip(*rounds, strict=True))
                ratios = [last_file / last_patch for last_patch, last_file in rounds]
                ratio = f"{statistics.median(ratios):.2f}x ({spread(ratios)})"
                report(
                    f"1,000 Secrets at once, {subject.kind}",
                    f"accepted in {accepted:.2f} s, written in {written:.2f} s, {ratio}",
                )

    async def wide(self) -> None:
        """Most of the time is the API server's, so the floor and the subject's own CPU stand beside it."""
        results: dict[tuple[str, int], list[tuple[float, ...]]] = {
            case: [] for case in itertools.product(("floor", "operator"), (100, 1000))
        }
        for _, (kind, connectors) in itertools.product(range(self._rounds), results):
            with self.subject(kind, 1, connectors) as subject:
                seconds = await subject.provision()
                results[kind, connectors].append((seconds, subject.provision_cpu, peak_mebibytes(subject.pid)))
        for (kind, connectors), rounds in results.items():
            # A long round averages its slow spells in, while a median of short rounds would leave them out.
            seconds, cpu, peak = map(statistics.mean, zip(*rounds, strict=True))
            report(
                f"One workspace, {connectors:,} installs, {kind}",
                f"{seconds:.2f} s ({spread(r[0] for r in rounds)}), {cpu:.2f} s of its own CPU, {peak:.0f} MiB",
            )

    async def scale(self) -> None:
        with contextlib.ExitStack() as stack:
            subjects = {"floor": stack.enter_context(self.subject("floor", 100, 1000))}
            await subjects["floor"].provision()
            for size in (1000, 10_000):
                subject = subjects[f"{size:,} connectors"] = stack.enter_context(
                    self.subject("operator", size // 10, size)
                )
                seconds = await subject.provision()
                report(f"{size:,} installs", f"{seconds:.2f} s, {peak_mebibytes(subject.pid):.0f} MiB")
                await subject.quiet()
                report(f"Cold start, {size:,} connectors", "{:.2f} s, {:.0f} MiB".format(*subject.cold_start()))
            report(
                "Idle, 1,000 workspaces of 10 connectors",
                "{:.2f}% of a core, {} writes".format(*await subject.idle(48)),
            )
            await self._latencies(subjects)
            for what, measure in (("Drift repaired", subject.drift_lag), ("Ring change reported", subject.ring_lag)):
                lags = []
                for _ in range(5):
                    await subject.quiet()
                    lags.append(measure())
                report(f"{what}, 10,000 connectors", f"at worst {max(lags):.2f} s of 5")
        with self.subject("operator", 1000, 1000) as subject:
            await subject.provision()
            report(
                "Idle, 1,000 workspaces of 1 connector", "{:.2f}% of a core, {} writes".format(*await subject.idle(48))
            )

    async def commands(self) -> None:
        report("--help", f"{statistics.median(help_seconds() for _ in range(9)):.3f} s")
        small, large = (list(time_commands(self._directory / f"cli-{n}", n // 10, n)) for n in (1000, 10_000))
        for (name, *first), (_, *second) in zip(small, large, strict=True):
            report(
                f"{name}, 1,000 and 10,000 connectors",
                "{:.2f} s, {:.0f} MiB; {:.2f} s, {:.0f} MiB".format(*first, *second),
            )

    async def _latencies(self, subjects: dict[str, Subject]) -> None:
        """In turns, each long enough to include a poll of the volume and a round of status writes."""
        samples: dict[str, list[float]] = {name: [] for name in subjects}
        for _, name in itertools.product(range(self._rounds), subjects):
            for other in subjects.values():
                await other.quiet()
            samples[name] += await subjects[name].latencies(500)
        for name, values in samples.items():
            cuts = statistics.quantiles(values, n=100)
            report(f"Secret patch to file, {name}", f"p50 {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms")


async def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run only this part; repeatable")
    parser.add_argument("--rounds", type=int, default=3, help="repeats of provisioning, latency and bursts")
    arguments = parser.parse_args()
    # In the checkout, since the temp directory may be in memory, where a sync costs nothing.
    (ROOT / ".cache").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=ROOT / ".cache") as name,
        ControlPlane(Path(name, "plane"), controllers=False) as plane,
    ):
        plane.install_crds(ROOT / "crds")
        client = Client(plane.server, plane.ca_file, plane.token)
        async with client.session:
            bench = Bench(plane, client, Path(name), arguments.rounds)
            for part in arguments.only or PARTS:
                await getattr(bench, part)()


uvloop.run(main())
