"""The volume, behind one thread.

All file work runs there in order, so a write can never race a change of sealing key or a count of files, and a slow
disk does not hold up watches or probes.
"""

import asyncio
import functools
import math
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from nimblebrain_operator.apply.store import InstanceAndUsers
from nimblebrain_operator.apply.workspaces import Workspaces
from nimblebrain_operator.controller.options import Options
from nimblebrain_operator.plan.context import Context
from nimblebrain_operator.workdir.survey import Survey
from nimblebrain_operator.workdir.volume import Volume

T = TypeVar("T")


class Disk:
    def __init__(self, volume: Volume, options: Options) -> None:
        self.volume = volume
        self.workspaces = Workspaces(volume)
        self.instance_and_users = InstanceAndUsers(volume)
        self.survey = Survey(volume)
        booted = 0.0 if options.runtime_deployment else math.inf
        self.base = Context(booted=booted, route_author=options.route_author, ring_secret=options.ring_secret)
        self._thread = ThreadPoolExecutor(1, "volume")
        self._turn = asyncio.Lock()
        self._requests = 0

    def context(self) -> Context:
        """Call it on the volume's thread, where the sealing key is chosen."""
        return replace(self.base, sealer=self.volume.store.sealer)

    async def run(self, work: Callable[[], T]) -> T:
        self._requests += 1
        async with self._turn:
            return await self._submit(work)

    async def run_each(self, work: Callable[[T], None], items: Iterable[T]) -> None:
        """Gives way between two items to whoever asks for the thread."""
        left = deque(items)

        def until_another_request(own: int) -> None:
            work(left.popleft())
            while left and self._requests == own:
                work(left.popleft())

        while left:
            own = self._requests + 1  # `run` is about to count this one.
            await self.run(functools.partial(until_another_request, own))

    def run_next(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Ahead of all that waits in `run`, for a changed Secret."""
        self._requests += 1
        return self._submit(work)

    def close(self) -> None:
        self._requests += 1
        self._thread.shutdown(cancel_futures=True)

    def _submit(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work)
