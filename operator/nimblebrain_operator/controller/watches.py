"""The watches, run by kopf.

Only `on.event` handlers are used: every other kind copies an object, Secret data included, into an annotation. Kopf
gives up on errors that last, and does not say when it has listed again; its session's middleware covers both.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from typing import Any, cast

import aiohttp
import kopf
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory

from nimblebrain_operator.api.common import GROUP, VERSION
from nimblebrain_operator.controller.cache import PLURALS, SECRETS, SOURCE_SELECTOR, Cache
from nimblebrain_operator.controller.cluster import MANAGER, NO_OBJECT, ApiError, Cluster
from nimblebrain_operator.controller.queue import WorkQueue

logger = logging.getLogger(__name__)

# The server ends each watch this often, so a stream that is quiet for longer has stalled.
_WATCH_SECONDS = 10
_STALL_SECONDS = _WATCH_SECONDS + 5
_RETRY_SECONDS = 2
# A watch that has not even tried to reconnect for this long has died inside kopf.
_DEAD_SECONDS = 45


class _NoDiffBase(kopf.DiffBaseStorage):
    """Kopf deep-copies each object for a diff that event handlers never see."""

    def build(self, **_: Any) -> Any:
        return None

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class _NoMemories(ResourceMemories):
    """Kopf keeps a record of each object for other kinds of handler, even if it misses the object's deletion."""

    async def recall(self, raw_body: kopf.RawBody, **_: Any) -> ResourceMemory:
        return ResourceMemory()


class Watches:
    def __init__(self, cluster: Cluster, cache: Cache) -> None:
        self._cluster, self._cache = cluster, cache
        self._resyncs = WorkQueue(self._resync, workers=2)
        self._unlisted = set(PLURALS)
        self._attempts = dict.fromkeys(PLURALS, time.monotonic())
        # Set once each kind has been listed whole.
        self.listed = asyncio.Event()

    def silence(self) -> float:
        """Seconds since the quietest watch last asked the server for anything."""
        return time.monotonic() - min(self._attempts.values())

    async def run(self, reclaim_signals: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._resyncs.run())
            while True:
                await self._run_kopf(reclaim_signals)
                logger.error("The watches stopped; starting them again")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _run_kopf(self, reclaim_signals: Callable[[], None]) -> None:
        async with self._cluster.new_session(self._observe) as session:
            started = time.monotonic()
            tasks = await kopf.spawn_tasks(
                registry=self._registry(session),
                settings=_settings(),
                memories=_NoMemories(),
                namespaces=[self._cluster.namespace],
                standalone=True,
                # Kopf would look up a user name, which a pod's uid need not have.
                identity=cast(Any, MANAGER),
            )
            reclaim_signals()
            try:
                while min(self.silence(), time.monotonic() - started) < _DEAD_SECONDS:
                    done, _ = await asyncio.wait(tasks, timeout=5, return_when=asyncio.FIRST_COMPLETED)
                    if done:
                        return
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def _registry(self, session: aiohttp.ClientSession) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        async def login(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=self._cluster.server, aiohttp_session=session)

        async def on_event(event: kopf.RawEvent, resource: kopf.Resource, **_: Any) -> None:
            body: Any = event["object"]
            if event["type"] == "DELETED":
                self._cache.remove(resource.plural, body["metadata"]["name"], int(body["metadata"]["resourceVersion"]))
            else:
                self._cache.update(resource.plural, body)

        kopf.on.login(registry=registry)(login)
        for plural in PLURALS:
            group, version = ("", "v1") if plural == SECRETS else (GROUP, VERSION)
            kopf.on.event(group=group, version=version, plural=plural, id=plural, registry=registry)(on_event)
        return registry

    async def _resync(self, plural: str) -> None:
        await self._cache.resync(self._cluster, plural)
        self._unlisted.discard(plural)
        if not self._unlisted:
            self.listed.set()

    async def _observe(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        plural = request.url.name
        call = f"watch {plural}"
        # Discovery, which comes before any watch, counts as an attempt for all of them.
        self._attempts |= dict.fromkeys([plural] if plural in PLURALS else PLURALS, time.monotonic())
        listing = plural in PLURALS and "watch" not in request.url.query
        if listing:
            # Kopf needs only a version to watch from. Our own list, made after it, loads the objects far faster.
            request.url = request.url.update_query(fieldSelector=NO_OBJECT)
        try:
            response = await send(request)
        except (aiohttp.ClientError, TimeoutError) as failure:
            self._cluster.record(call, ApiError(call, 0, f"no answer ({type(failure).__name__})"))
            raise
        self._cluster.record(call, None if response.ok else ApiError(call, response.status))
        if not response.ok:
            response.release()
            # The one error that kopf retries without end.
            raise aiohttp.ClientConnectionError(str(ApiError(call, response.status)))
        if listing:
            self._resyncs.add(plural)
        return response


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = 5
    settings.watching.label_selectors["", "v1", SECRETS] = SOURCE_SELECTOR
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.inactivity_timeout = _STALL_SECONDS
    # Kopf keeps a task, and the last event, for each object until it has been idle this long.
    settings.queueing.idle_timeout = 0.05
    settings.queueing.exit_timeout = 0.1
    # Kopf strips the finalizer of this name from everything it watches.
    settings.persistence.finalizer = f"{GROUP}/unused"
    settings.persistence.diffbase_storage = _NoDiffBase()
    return settings
