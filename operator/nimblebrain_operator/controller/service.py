"""Wires the controller together, and runs it until a signal comes or any part of it fails."""

import asyncio
import contextlib
import gc
import logging
import signal
import time
from collections import Counter
from collections.abc import Iterable
from http import HTTPStatus

import uvloop

from nimblebrain_operator.api.common import GROUP
from nimblebrain_operator.api.kinds import KINDS, STORE_UNIT
from nimblebrain_operator.controller import metrics
from nimblebrain_operator.controller.cache import Cache
from nimblebrain_operator.controller.cluster import NO_OBJECT, ApiError, Cluster
from nimblebrain_operator.controller.disk import Disk
from nimblebrain_operator.controller.drift import DriftPoller
from nimblebrain_operator.controller.options import Options
from nimblebrain_operator.controller.probes import serve_probes
from nimblebrain_operator.controller.status import Reporter, condition_of, release_finalizers
from nimblebrain_operator.controller.supervisor import Supervisor
from nimblebrain_operator.controller.units import Units
from nimblebrain_operator.controller.watches import Watches
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.workdir.volume import Volume

logger = logging.getLogger(__name__)

_WATCH_SILENCE_LIMIT = 90
# A pass over a very large workspace on a slow disk can hold the volume's thread for minutes.
_TICK_SILENCE_LIMIT = 600
_STARTUP_RETRY_SECONDS = 2


def run(options: Options) -> None:
    # Almost nothing here forms a cycle, and by default the collector walks the whole cache again and again as it grows.
    gc.freeze()
    gc.set_threshold(5000, 20, 20)
    with Volume(options.work_dir) as volume:
        volume.lock()
        with contextlib.closing(Disk(volume, options)) as disk:
            uvloop.run(_run(options, disk))


async def _run(options: Options, disk: Disk) -> None:
    async with Cluster.connect(options.login, options.namespace) as cluster:
        await Service(options, cluster, disk).run()


def _first_of(failure: BaseException) -> BaseException:
    return _first_of(failure.exceptions[0]) if isinstance(failure, ExceptionGroup) else failure


class Service:
    def __init__(self, options: Options, cluster: Cluster, disk: Disk) -> None:
        self._options, self._cluster, self._disk = options, cluster, disk
        self._cache = Cache(self._spec_changed, self._status_changed, self._secret_changed)
        self._reporter = Reporter(cluster, self._cache)
        self._watches = Watches(cluster, self._cache)
        self._units = Units(
            cluster,
            self._cache,
            self._reporter,
            disk,
            options.orphan_grace,
            lambda: self._poller.nudge(),
            lambda: self._supervisor.units_changed(),
        )
        self._poller: DriftPoller = DriftPoller(
            disk, self._units, options.catalog_dir, lambda: self._supervisor.files_changed()
        )
        self._supervisor: Supervisor = Supervisor(
            options, cluster, self._cache, self._reporter, disk, self._units, self._poller
        )
        self._stop = asyncio.Event()
        self._watching = False

    async def run(self) -> None:
        self._claim_signals()
        async with contextlib.AsyncExitStack() as stack:
            if self._options.listen:
                probes = serve_probes(self._options.listen, self._unhealthy, self._unready, self._refresh_metrics)
                await stack.enter_async_context(probes)
            work, stop = asyncio.create_task(self._work()), asyncio.create_task(self._stop.wait())
            await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
            work.cancel()
            stop.cancel()
            try:
                await work
            except asyncio.CancelledError:
                await self._release_if_terminating()
            except ExceptionGroup as failures:
                raise _first_of(failures) from None

    async def _work(self) -> None:
        await self._require_crds()
        self._watching = True
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watches.run(self._claim_signals))
            group.create_task(self._reporter.post_events())
            group.create_task(self._reporter.post_write_times())
            await self._poller.refresh_catalog()
            await self._watches.listed.wait()
            self._units.start()
            group.create_task(self._supervisor.run())
            await self._supervisor.oriented.wait()
            group.create_task(self._units.queue.run())
            group.create_task(self._poller.run())
            logger.info("Watching namespace %s, writing to %s", self._cluster.namespace, self._options.work_dir)

    async def _require_crds(self) -> None:
        for kind in KINDS:
            while True:
                try:
                    await self._cluster.list_all(kind.plural, fieldSelector=NO_OBJECT)
                    break
                except ApiError as error:
                    if error.status == HTTPStatus.NOT_FOUND:
                        fix = "run: kubectl apply --server-side -f crds/"
                        raise UserError(f"the CRD {kind.plural}.{GROUP} is not installed; {fix}") from None
                    logger.warning("Will retry: %s", error)
                    await asyncio.sleep(_STARTUP_RETRY_SECONDS)

    async def _release_if_terminating(self) -> None:
        """A namespace's pods stop before its other objects go, and nothing would be left to let go of them."""
        try:
            if await self._cluster.namespace_terminating():
                logger.info(
                    "The namespace is being deleted; released %d resources", await release_finalizers(self._cluster)
                )
        except ApiError as error:
            logger.warning("Could not check whether the namespace is being deleted: %s", error)

    def _claim_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)

    def _spec_changed(self, unit: str) -> None:
        if unit == STORE_UNIT:
            self._supervisor.spec_changed()
        else:
            self._units.spec_changed(unit)

    def _status_changed(self, unit: str) -> None:
        if unit != STORE_UNIT:
            self._units.queue.add(unit, delay=1.0)

    def _secret_changed(self, secret: str, units: Iterable[str]) -> None:
        for unit in units:
            if unit == STORE_UNIT:
                self._supervisor.spec_changed()
            else:
                self._units.secret_changed(unit, secret)

    def _unhealthy(self) -> list[str]:
        problems = []
        if self._watching and self._watches.silence() > _WATCH_SILENCE_LIMIT:
            problems.append("watching has stopped")
        if self._supervisor.oriented.is_set() and time.monotonic() > self._supervisor.last_tick + _TICK_SILENCE_LIMIT:
            problems.append("the volume does not answer")
        return problems

    def _unready(self) -> list[str]:
        starting = [] if self._supervisor.oriented.is_set() else ["starting"]
        return starting + self._unhealthy() + self._cluster.failures()

    def _refresh_metrics(self) -> None:
        metrics.READY.set(not self._unready())
        for kind in KINDS:
            counts = Counter(condition_of(tracked.status) for tracked in self._cache.objects[kind.plural].values())
            for condition in ("Ready", "Reconciling", "Stalled", "Suspended"):
                metrics.OBJECTS.labels(kind.name, condition).set(counts[condition])
