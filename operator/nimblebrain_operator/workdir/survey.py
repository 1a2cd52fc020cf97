"""What is on the volume, kept current by polling.

Polling works on every file system, where inotify misses other hosts' writes and runs out of watches. A scope is read
again only when the metadata of one of its files has changed.
"""

import os
import stat
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property

from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.store.census import Census, add_up, take_census
from nimblebrain_operator.store.directory import Directory
from nimblebrain_operator.store.names import INSTANCE, Scope
from nimblebrain_operator.workdir import json_files
from nimblebrain_operator.workdir.boot import config_problems
from nimblebrain_operator.workdir.ownership import RECORD_FILE
from nimblebrain_operator.workdir.runtime_config import CONFIG_FILES
from nimblebrain_operator.workdir.volume import Volume
from nimblebrain_operator.workdir.workspace_file import WORKSPACE_FILE, require_bootable


@dataclass(slots=True)
class Finding:
    fingerprint: int
    census: Census
    boot_problem: str | None


@dataclass
class Survey:
    volume: Volume
    findings: dict[Scope, Finding] = field(default_factory=dict)
    # Scopes that appeared, changed or went, until someone takes them.
    changed: set[Scope] = field(default_factory=set)
    listing_fault: str | None = None

    def run(self) -> None:
        self.visit(self.list_scopes())

    def take_touched(self) -> list[Scope]:
        """Where we have written. What we made and someone removed before a look would otherwise leave no trace."""
        touched, self.volume.store.touched = self.volume.store.touched, set()
        for scope in touched:
            self.findings.setdefault(scope, Finding(0, Census(), None)).fingerprint = 0
        return list(touched)

    def list_scopes(self) -> list[Scope]:
        self.take_touched()
        try:
            scopes, fault = self.volume.store.scopes(), None
        except OSError as error:
            scopes, fault = [*{INSTANCE, *self.findings}], describe(error)
        for scope in self.findings.keys() - set(scopes):
            del self.findings[scope]
            self._note_change(scope)
        # At once, so that the files of a directory that has moved are never missing from the count.
        self.visit([scope for scope in scopes if scope not in self.findings])
        if fault != self.listing_fault:
            self.listing_fault = fault
            self._note_change(INSTANCE)
        return scopes

    def visit(self, scopes: list[Scope]) -> None:
        for scope in scopes:
            fingerprint, known = self._fingerprint(scope), self.findings.get(scope)
            # A fault may pass without any file changing.
            if known and known.fingerprint == fingerprint and not known.census.gaps:
                continue
            if scope == INSTANCE:
                self.volume.reload_config()
            finding = Finding(fingerprint, take_census(self.volume.store, scope), self._boot_problem(scope))
            if finding != known:
                self.findings[scope] = finding
                self._note_change(scope)

    def forget_locked(self) -> None:
        """Count again the files that a newly arrived key may open."""
        for finding in self.findings.values():
            if finding.census.locked:
                finding.fingerprint = 0

    def take_changed(self) -> set[Scope]:
        changed, self.changed = self.changed, set()
        return changed

    @cached_property
    def census(self) -> Census:
        total = add_up(finding.census for finding in self.findings.values())
        total.gaps += [self.listing_fault] if self.listing_fault else []
        return total

    def live_census(self) -> Census:
        return add_up(finding.census for scope, finding in self.findings.items() if not scope.archived)

    @cached_property
    def boot_problems(self) -> list[str]:
        """Everything that we can tell would stop the runtime from booting, or from opening its values."""
        return self.boot_problems_after(())

    def boot_problems_after(self, supplied: Container[str]) -> list[str]:
        """Those that are left once these instance keys have been written."""
        problems = sorted(finding.boot_problem for finding in self.findings.values() if finding.boot_problem)
        return problems + config_problems(self.volume, self.census, supplied)

    def _note_change(self, scope: Scope) -> None:
        self.changed.add(scope)
        for total in ("census", "boot_problems"):
            self.__dict__.pop(total, None)

    def _boot_problem(self, scope: Scope) -> str | None:
        if not scope.loaded_at_boot:
            return None
        try:
            with self.volume.workspace(scope.id) as home:
                document = json_files.read(home, WORKSPACE_FILE)
            if document is not None:
                require_bootable(document, scope.id)
        except FileNotFoundError:
            return None
        except (OSError, UserError) as error:
            return describe(error)
        return None

    def _fingerprint(self, scope: Scope) -> int:
        """Changes when any file we care about is written, replaced or has its mode changed."""
        root, marks = self.volume.root.fd, list[object]()
        home = "/".join((".", *scope.home))
        names = CONFIG_FILES if scope == INSTANCE else (WORKSPACE_FILE,) if scope.kind == "workspace" else ()

        def mark(path: str, below: int = root) -> bool:
            try:
                info = os.lstat(path, dir_fd=below)
            except OSError as error:
                marks.append(error.errno)
                return False
            mode = info.st_mode
            is_directory = stat.S_ISDIR(mode)
            marks.append((path, info.st_ino, mode, info.st_uid if is_directory else info.st_ctime_ns))
            return is_directory

        # Each step is checked to be a real directory before a path goes through it.
        if mark(home):
            for name in (*names, RECORD_FILE):
                mark(f"{home}/{name}")
            if mark(f"{home}/credentials") and mark(secrets := f"{home}/credentials/secrets"):
                try:
                    with Directory(os.open(secrets, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=root), "") as directory:
                        for name in os.listdir(directory.fd):
                            mark(name, directory.fd)
                except OSError as error:
                    marks.append(error.errno)
        return hash(tuple(marks))
