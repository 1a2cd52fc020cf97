"""The loop behind the CredentialStore: the ring, instance and user keys, and restarts of the runtime."""

import asyncio
import contextlib
import logging
import math
import time
from dataclasses import replace
from http import HTTPStatus

from nimblebrain_operator.api.common import API_VERSION, STORE_NAME
from nimblebrain_operator.api.kinds import STORE, STORE_REF
from nimblebrain_operator.apply.abandon import needing_reentry
from nimblebrain_operator.apply.plaintext import PlaintextKeeper
from nimblebrain_operator.apply.ring import RingKeeper
from nimblebrain_operator.apply.ring_state import RingState
from nimblebrain_operator.apply.store import StoreOutcome
from nimblebrain_operator.controller import metrics
from nimblebrain_operator.controller.cache import Cache
from nimblebrain_operator.controller.cluster import REFUSALS, ApiError, Cluster
from nimblebrain_operator.controller.deployment import RuntimeDeployment
from nimblebrain_operator.controller.disk import Disk
from nimblebrain_operator.controller.drift import DriftPoller
from nimblebrain_operator.controller.options import Options
from nimblebrain_operator.controller.placement import follow_runtime
from nimblebrain_operator.controller.ring_source import read_ring
from nimblebrain_operator.controller.status import Reporter
from nimblebrain_operator.controller.store_status import StoreState, publish
from nimblebrain_operator.controller.units import Units
from nimblebrain_operator.plan.abandon import Abandonment, abandoned_keys
from nimblebrain_operator.plan.outcome import Happening, Note, listed
from nimblebrain_operator.plan.runtime import NO_RUNTIME, Runtime
from nimblebrain_operator.plan.store import supplied_instance_keys
from nimblebrain_operator.store.census import Census
from nimblebrain_operator.store.names import INSTANCE
from nimblebrain_operator.store.ring import Ring
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.workdir.ownership import Debt

logger = logging.getLogger(__name__)

_IDLE_TICK, _BUSY_TICK = 1.0, 0.2
# After this long with nothing moving, a restart that is held or manual is watched at the idle pace.
_BUSY_SECONDS = 60.0
# With nothing owed, it matters little when we learn of a boot.
_IDLE_RUNTIME_SECONDS = 4.0
_RETRY_SECONDS = 8.0
# Two minutes by default: the time a kubelet or a CSI driver may take to refresh a mount.
_MOUNT_LAG_IN_DELAYS = 24


class Supervisor:
    def __init__(
        self,
        options: Options,
        cluster: Cluster,
        cache: Cache,
        reporter: Reporter,
        disk: Disk,
        units: Units,
        poller: DriftPoller,
    ) -> None:
        self._options, self._cluster, self._cache, self._reporter = options, cluster, cache, reporter
        self._disk, self._units, self._poller = disk, units, poller
        retry_after = options.restart_delay * _MOUNT_LAG_IN_DELAYS if options.ring_file else None
        self._keeper = PlaintextKeeper(disk.survey) if options.plaintext else RingKeeper(disk.survey, retry_after)
        self._deployment = (
            RuntimeDeployment(cluster, options.runtime_deployment, options.restart_delay)
            if options.runtime_deployment
            else None
        )
        self._wake = asyncio.Event()
        self._ring: Ring | str = ""
        self._runtime = Runtime() if self._deployment else NO_RUNTIME
        self._ring_state, self._outcome, self._census = RingState(), StoreOutcome(), Census()
        self._boot_problems: list[str] = []
        self._reentry: list[str] = []
        self._values_stale, self._retry_at = True, math.inf
        self._sealing: object = None
        self._converged_for: object = None
        self._runtime_read = self._last_movement = -math.inf
        self._leaving = False
        # Why the API server last refused a restart, and when to ask again.
        self._refusals: list[str] = []
        self._ask_again_at = -math.inf
        self.last_tick = time.monotonic()
        # Set once the sealing key and the last boot are known, which every unit needs.
        self.oriented = asyncio.Event()

    def spec_changed(self) -> None:
        """The CredentialStore or one of its Secrets: that is worth a try even while writes are failing."""
        self._retry_at = -math.inf
        self._wake.set()

    def files_changed(self) -> None:
        self._values_stale = True
        self._wake.set()

    def units_changed(self) -> None:
        self._values_stale = True
        if self._deployment:
            self._last_movement = time.monotonic()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            try:
                await self._tick()
            except ApiError as error:
                logger.log(
                    logging.DEBUG if error.status == HTTPStatus.CONFLICT else logging.WARNING, "Will retry: %s", error
                )
            self.last_tick = time.monotonic()
            moving = self.last_tick < self._last_movement + _BUSY_SECONDS and self._in_motion()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_TICK if moving or self._ring_state.unfinished else _IDLE_TICK):
                    await self._wake.wait()

    async def _tick(self) -> None:
        await self._look(survey_first=False)
        self.oriented.set()
        if self._should_restart():
            # The decision is made again on a fresh look at everything.
            await self._look(survey_first=True)
            if self._deployment and self._should_restart():
                await self._restart(self._deployment)
        await self._report()
        pod, node = self._options.pod_name, self._options.node_name
        if pod and node and not self._leaving:
            self._leaving = await follow_runtime(self._cluster, self._runtime, pod, node)

    async def _look(self, *, survey_first: bool) -> None:
        if survey_first:
            await self._poller.poll()
        ring, runtime = await read_ring(self._cluster, self._options), self._runtime
        stale = time.monotonic() > self._runtime_read + _IDLE_RUNTIME_SECONDS
        if self._deployment and (stale or ring != self._ring or self._in_motion()):
            runtime, self._runtime_read = await self._deployment.read(), time.monotonic()
        if (ring, runtime) != (self._ring, self._runtime):
            self._last_movement, self._values_stale = time.monotonic(), True
        if runtime.container != self._runtime.container:
            self._refusals = []
        self._ring, self._runtime = ring, runtime

        abandonment, before = self._abandonment(ring), self._disk.base
        self._ring_state = await self._disk.run(lambda: self._step(ring, runtime, abandonment))
        booted = max(before.booted, runtime.started) if runtime.ready else before.booted
        if (booted, runtime.sweeping) != (before.booted, before.sweeping):
            self._disk.base = replace(self._disk.base, booted=booted, sweeping=runtime.sweeping)
            self._units.runtime_changed()
        sealer = self._disk.volume.store.sealer
        if (sealing := (sealer.sealing_id, sealer.plaintext)) != self._sealing:
            self._sealing, self._values_stale = sealing, True
            self._units.all_changed()
        await self._poller.dispatch()
        if time.monotonic() > self._retry_at or (self._values_stale and not self._outcome.failed):
            self._values_stale, self._retry_at = False, math.inf
            await self._converge_values()

    def _abandonment(self, ring: Ring | str) -> Abandonment:
        store = self._cache.store()
        if not (store and store.abandon) or isinstance(ring, str):
            return Abandonment()
        context = replace(self._disk.base, sealer=Sealer.of(ring))
        supplied = supplied_instance_keys(store.resource, self._cache.sources, context)
        return Abandonment(abandoned_keys(store.abandon), store.resource.suspended, supplied)

    def _step(self, ring: Ring | str, runtime: Runtime, abandonment: Abandonment) -> RingState:
        state = self._keeper.step(ring, runtime, abandonment)
        self._read_survey()
        return state

    def _read_survey(self) -> None:
        """Runs on the volume's thread."""
        survey = self._disk.survey
        if survey.census is not self._census:
            with contextlib.suppress(OSError):
                self._reentry = needing_reentry(self._disk.volume)
        self._census, self._boot_problems = survey.census, survey.boot_problems

    async def _converge_values(self) -> None:
        store, disk = self._cache.store(), self._disk
        resource = store.resource if store else None

        def converge() -> StoreOutcome:
            boot_sealer = self._ring_state.boot_sealer
            outcome = disk.instance_and_users.converge(resource, self._cache.sources, disk.context(), boot_sealer)
            if outcome.wrote:
                disk.survey.visit([INSTANCE])
            self._read_survey()
            return outcome

        self._outcome, self._converged_for = await disk.run(converge), resource
        if self._outcome.failed:
            self._retry_at = min(self._retry_at, time.monotonic() + _RETRY_SECONDS)
        (metrics.FAILED if self._outcome.failed else metrics.RECONCILED).inc()
        if self._outcome.wrote:
            self._last_movement = time.monotonic()
            self._poller.nudge()
        for note in self._outcome.report.notes:
            self._reporter.announce(store, note)

    def _pending(self) -> dict[str, Debt]:
        """What no Ready runtime has booted with, by subject."""
        debts = dict(self._outcome.debts)
        for workspace, owed in self._units.debts.items():
            debts |= {f"connector {name} in {workspace}": debt for name, debt in owed.items()}
        booted = self._disk.base.booted
        return self._ring_state.debts | {name: debts[name] for name in sorted(debts) if not debts[name].paid_by(booted)}

    def _in_motion(self) -> bool:
        owed = self._units.debts or self._outcome.debts or self._ring_state.debts
        return bool(owed or self._runtime.sweeping or self._runtime.rolling)

    def _should_restart(self) -> bool:
        store = self._cache.store()
        held = (
            self._ring_state.holds_restarts
            or self._runtime.unsafe
            or self._boot_problems
            or (store and store.resource.suspended)
            or time.monotonic() < self._ask_again_at
        )
        if held or self._units.unseen or not (self._deployment and self._options.automatic_restart):
            return False
        return self._deployment.restart_due(self._pending(), self._runtime, busy=bool(self._units.unsettled))

    async def _restart(self, deployment: RuntimeDeployment) -> None:
        pending = self._pending()
        try:
            await deployment.restart(pending)
        except ApiError as error:
            if error.status not in REFUSALS:
                raise
            self._refusals = [f"the API server refused it ({error}); allow the patch, or restart the runtime yourself"]
            self._ask_again_at = time.monotonic() + _RETRY_SECONDS
            return
        self._refusals = []
        self._runtime, self._last_movement = replace(self._runtime, rolling=True), time.monotonic()
        message = f"Restarting deployment/{deployment.name} for: {listed(pending)}"
        self._reporter.announce(self._cache.store(), Note(STORE_REF, Happening.RUNTIME_RESTARTED, message))

    async def _report(self) -> None:
        store = self._cache.store()
        state = StoreState(
            self._options,
            self._ring_state,
            self._census,
            self._outcome,
            self._runtime,
            self._pending(),
            self._boot_problems + self._refusals,
            [*self._outcome.orphans, *(orphan for found in self._units.orphans.values() for orphan in found)],
            self._reentry,
        )
        publish(fields := state.fields())
        if store is None:
            await self._create_store()
        # Until every unit has had a pass, what is owed and what is orphaned are not known.
        elif not self._units.unseen and store.resource is self._converged_for:
            verdict = state.verdict(store.resource)
            if status := self._reporter.new_status(store, verdict, fields):
                await self._reporter.write_status(store, verdict, status)

    async def _create_store(self) -> None:
        if not self._options.create_store:
            return
        body = {"apiVersion": API_VERSION, "kind": STORE.name, "metadata": {"name": STORE_NAME}}
        try:
            self._cache.update(STORE.plural, await self._cluster.create(STORE.plural, body))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
