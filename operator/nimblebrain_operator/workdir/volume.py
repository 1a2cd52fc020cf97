"""The work directory as a whole: its lock, its root record, and the making and archiving of workspaces."""

import contextlib
import itertools
import os
from pathlib import Path
from typing import Self

from nimblebrain_operator.errors import UserError
from nimblebrain_operator.store.audit import AuditLog
from nimblebrain_operator.store.credentials import CredentialStore
from nimblebrain_operator.store.directory import TEMP_PREFIX, Directory, temp_name
from nimblebrain_operator.store.names import SECRETS_PATH, Scope, is_workspace_id
from nimblebrain_operator.workdir import json_files
from nimblebrain_operator.workdir.json_files import Json
from nimblebrain_operator.workdir.ownership import Ownership, RootRecord, read_record, write_record
from nimblebrain_operator.workdir.runtime_config import RuntimeConfig, read_runtime_config
from nimblebrain_operator.workdir.workspace_file import WORKSPACE_FILE, require_bootable

LOCK_FILE = ".nimblebrain-operator.lock"
ARCHIVE_MARKER = ".archived.json"
_SCAFFOLD = {"data": 0o777, "skills": 0o777, "files": 0o777, "credentials": 0o700}


class Volume:
    def __init__(self, path: Path, config_file: Path | None = None) -> None:
        try:
            self.root = Directory.open(path)
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{path} is not a directory; point --work-dir at the runtime's NB_WORK_DIR") from None
        self.path, self._config_file = path, config_file
        self.store = CredentialStore(self.root, AuditLog(self.root))
        self.config = RuntimeConfig()
        self._lock: int | None = None
        self.reload_config()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock is not None:
            os.close(self._lock)
        os.close(self.root.fd)

    def reload_config(self) -> None:
        self.config = read_runtime_config(self.root, self._config_file)
        self.store.audit = AuditLog(self.root, self.config.log_location(self.path))

    def lock(self) -> None:
        """Keep other operators off the volume, then clear away what a crash left half-made."""
        try:
            self._lock = self.root.lock(LOCK_FILE)
        except BlockingIOError:
            raise UserError(f"another operator is working on {self.path}; stop it first") from None
        self._remove_temp_files("workspaces")
        with contextlib.suppress(OSError):
            for scope in self.store.scopes():
                self._remove_temp_files(*scope.home)
                self._remove_temp_files(*scope.home, *SECRETS_PATH)

    def still_locked(self) -> bool:
        """False once another volume is mounted at the path, or the lock file is gone."""
        try:
            return self._lock is not None and os.path.samestat(os.fstat(self._lock), os.lstat(self.path / LOCK_FILE))
        except FileNotFoundError:
            return False

    def require_used(self) -> None:
        """For commands whose empty report would pass for good news."""
        if not self.config.files and not {"workspaces", "credentials", "users"} & set(self.root.names()):
            raise UserError(f"{self.path} holds no workspaces, secrets or config; point --work-dir at NB_WORK_DIR")

    def root_record(self) -> RootRecord:
        return read_record(RootRecord, self.root) or RootRecord(version=1)

    def workspace_ids(self) -> list[str]:
        return sorted(filter(is_workspace_id, self.root.folders("workspaces")))

    def has_workspace(self, workspace_id: str) -> bool:
        with contextlib.suppress(FileNotFoundError), self.root.child("workspaces") as workspaces:
            return workspaces.stat(workspace_id) is not None
        return False

    def workspace(self, workspace_id: str) -> Directory:
        return self.root.child("workspaces", workspace_id)

    def read_workspace(self, workspace_id: str) -> tuple[Json, Ownership | None] | None:
        """None for a directory that the runtime passes over. Raises if it would stop the boot."""
        with self.workspace(workspace_id) as home:
            if (document := json_files.read(home, WORKSPACE_FILE)) is None:
                return None
            require_bootable(document, workspace_id)
            return document, read_record(Ownership, home)

    def create_workspace(self, document: Json, ownership: Ownership) -> None:
        """Built under a name that the runtime ignores, so it appears whole or not at all."""
        with self.root.child("workspaces", create=True, mode=0o777) as workspaces:
            staging = temp_name()
            try:
                with workspaces.make(staging) as home:
                    for name, mode in _SCAFFOLD.items():
                        with home.make(name, mode) as directory:
                            os.close(directory.open_for_append(".gitkeep", 0o666))
                    home.write(WORKSPACE_FILE, json_files.serialise(document))
                    write_record(home, ownership)
                workspaces.move(staging, workspaces, document["id"])
                self.store.touched.add(Scope.workspace(document["id"]))
            except OSError:
                workspaces.remove_tree(staging)
                raise

    def archive(self, workspace_id: str) -> None:
        with self.workspace(workspace_id) as home:
            # Before the rename, so that no archive lacks it. The directory's mtime becomes the archive time.
            marker = {"wsId": workspace_id, "archivedReason": "workspace_deleted"}
            home.write(ARCHIVE_MARKER, json_files.serialise(marker))
            home.sync()
        with self.root.child("workspaces") as workspaces, self.root.child("archived", create=True) as archived:
            names = itertools.chain([workspace_id], (f"{workspace_id}-{number}" for number in itertools.count(1)))
            name = next(name for name in names if not archived.stat(name))
            workspaces.move(workspace_id, archived, name)
        self.store.touched.add(Scope.archive(name))

    def newest_archive(self, workspace_id: str) -> Scope | None:
        names = [name for name in self.root.folders("archived") if Scope.archive(name).id == workspace_id]
        if not names:
            return None
        with self.root.child("archived") as archived:
            return Scope.archive(
                max(names, key=lambda name: (i.st_mtime_ns if (i := archived.stat(name)) else 0, name))
            )

    def restore(self, archive: Scope, ownership: Ownership) -> None:
        with self.root.child(*archive.home) as home:
            home.unlink(ARCHIVE_MARKER)
            write_record(home, ownership)
        with self.root.child("archived") as archived, self.root.child("workspaces", create=True, mode=0o777) as live:
            archived.move(archive.home[-1], live, archive.id)
        self.store.touched.add(Scope.workspace(archive.id))

    def _remove_temp_files(self, *parts: str) -> None:
        # Whatever is wrong with the directory is reported by the resource that needs it.
        with contextlib.suppress(OSError), self.root.child(*parts) as directory:
            for name in os.listdir(directory.fd):
                if name.startswith(TEMP_PREFIX):
                    directory.remove_tree(name)
