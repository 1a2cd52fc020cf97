"""Notices changes that reach us by no watch: files on the volume, and the catalog."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nimblebrain_operator.api.catalog import catalog_files, load_catalog
from nimblebrain_operator.controller.disk import Disk
from nimblebrain_operator.controller.queue import Debouncer
from nimblebrain_operator.controller.units import Units
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.store.names import Scope

# Leaves time to repair drift within 10 s.
_PERIOD_SECONDS = 8.0


class DriftPoller:
    def __init__(self, disk: Disk, units: Units, catalog_dir: Path | None, wake_store: Callable[[], None]) -> None:
        self._disk, self._units, self._catalog_dir, self._wake_store = disk, units, catalog_dir, wake_store
        self._catalog_marks: object = None
        self._due = asyncio.Event()
        self._soon = Debouncer(self._due.set, quiet=0.3, longest=_PERIOD_SECONDS)

    def nudge(self) -> None:
        """We wrote files, so counts and write times are due for a refresh."""
        self._soon.touch()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_writes())
            group.create_task(self._poll_periodically())

    async def _follow_writes(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            await self._visit(await self._disk.run(self._disk.survey.take_touched))

    async def _poll_periodically(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            if not await self._disk.run(self._disk.volume.still_locked):
                raise UserError(f"{self._disk.volume.path} is no longer the volume that was locked; start again")
            await self.refresh_catalog()
            await self.poll()

    async def poll(self) -> None:
        await self._visit(await self._disk.run(self._disk.survey.list_scopes))

    async def _visit(self, scopes: list[Scope]) -> None:
        await self._disk.run_each(lambda scope: self._disk.survey.visit([scope]), scopes)
        await self.dispatch()

    async def dispatch(self) -> None:
        """Send a pass to whatever owns the scopes that the survey found changed."""
        if not self._disk.survey.changed:
            return
        names, changed = set[str](), await self._disk.run(self._disk.survey.take_changed)
        for scope in changed:
            if scope.loaded_at_boot:
                names |= await self._disk.run(functools.partial(self._disk.workspaces.homes.refresh, scope.id))
        self._units.files_changed(names)
        self._wake_store()

    async def refresh_catalog(self) -> None:
        if (location := self._catalog_dir) is None:
            return
        marks = await self._disk.run(lambda: _marks(location))
        if marks != self._catalog_marks:
            self._catalog_marks, catalog = marks, await self._disk.run(lambda: load_catalog(location))
            if catalog != self._disk.base.catalog:
                self._disk.base = replace(self._disk.base, catalog=catalog)
                self._units.all_changed()


def _marks(location: Path) -> object:
    try:
        return [(path, (info := path.stat()).st_ino, info.st_ctime_ns) for path in catalog_files(location)]
    except OSError:
        # Equal to nothing, so that a catalog which is partly unreadable is loaded each time.
        return object()
