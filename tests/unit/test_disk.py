import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest

from nimblebrain_operator.controller.disk import Disk
from nimblebrain_operator.workdir.volume import Volume


@pytest.mark.parametrize("ask", [Disk.run, Disk.run_next])
def test_a_long_job_gives_way_after_the_item_in_hand_and_then_finishes(tmp_path, ask):
    done, in_hand, asked = [], threading.Event(), threading.Event()

    def work(item):
        if item == 2:
            in_hand.set()
            assert asked.wait(30)
        done.append(item)

    async def interrupt(disk):
        job = asyncio.create_task(disk.run_each(work, range(6)))
        assert await asyncio.to_thread(in_hand.wait, 30)
        other = asyncio.ensure_future(ask(disk, lambda: done.append("other")))
        asyncio.get_running_loop().call_soon(asked.set)
        await asyncio.gather(job, other)

    options = SimpleNamespace(runtime_deployment=None, route_author=None, ring_secret=None)
    with Volume(tmp_path) as volume, contextlib.closing(Disk(volume, options)) as disk:
        asyncio.run(interrupt(disk))
    assert done == [0, 1, 2, "other", 3, 4, 5]
