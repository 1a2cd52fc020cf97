"""The one door to secret files: every read, write and delete of a value passes through here."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from nimblebrain_operator.errors import UserError
from nimblebrain_operator.store.audit import AuditLog, audit_line
from nimblebrain_operator.store.directory import FILE_MODE, Directory, File
from nimblebrain_operator.store.names import INSTANCE, PROBE_KEY, SECRETS_PATH, Scope, is_key, may_hold_secrets
from nimblebrain_operator.store.seal import Sealer, SealError
from nimblebrain_operator.store.secret import Secret

_MAX_FILE_BYTES = 4 * 1024 * 1024
_REPLACE_ATTEMPTS = 10
_COMPLAINTS = {
    "malformed": "is not a well-formed sealed value; set it again",
    "auth_failed": "was changed or copied after it was sealed; set it again",
    "unknown_kid": "is sealed under key {kid}, which is not in the ring; put that key back, or set it again",
    "inaccessible": "is a link, too large or not readable; make it a plain file of the runtime's user",
    "not_a_file": "is not a file; move it away",
}


@dataclass(frozen=True, slots=True)
class Stored:
    """One secret file. `value` is None if it did not open; `kid` is None for plaintext or a malformed file."""

    written: float
    value: Secret | None = None
    kid: str | None = None
    failure: str | None = None
    private: bool = True

    @property
    def complaint(self) -> str:
        """What is wrong and how to fix it, to follow the file's path."""
        return _COMPLAINTS.get(self.failure or "", "cannot be opened without the ring").format(kid=self.kid)

    @property
    def broken(self) -> bool:
        """The runtime cannot read it either, whichever keys it holds."""
        return self.failure in ("malformed", "auth_failed", "not_a_file")


@dataclass
class CredentialStore:
    root: Directory
    audit: AuditLog
    sealer: Sealer = field(default_factory=Sealer)
    # Where we have written, until someone takes it.
    touched: set[Scope] = field(default_factory=set)

    def scopes(self) -> list[Scope]:
        """Every scope on the volume, archives included."""
        return [
            INSTANCE,
            *(Scope.workspace(name) for name in self.root.folders("workspaces") if may_hold_secrets(name)),
            *(
                Scope.archive(name)
                for name in self.root.folders("archived")
                if may_hold_secrets(name.partition("-")[0])
            ),
            *(Scope.user(name) for name in self.root.folders("users")),
        ]

    def probe(self) -> Stored | None:
        with self.open(INSTANCE) as files:
            return files.get(PROBE_KEY)

    @contextlib.contextmanager
    def open(self, scope: Scope) -> Iterator["ScopeFiles"]:
        """What was changed inside is durable and audited on the way out."""
        files = ScopeFiles(self, scope)
        try:
            yield files
        finally:
            files.close()


class ScopeFiles:
    def __init__(self, store: CredentialStore, scope: Scope) -> None:
        self._store = store
        self._scope = scope
        self._lines: list[str] = []
        self._unsynced = False
        self.directory: Directory | None = None
        with contextlib.suppress(FileNotFoundError):
            self.directory = store.root.child(*scope.home, *SECRETS_PATH)

    def key_names(self) -> list[str]:
        return [name for name in os.listdir(self.directory.fd) if is_key(name)] if self.directory else []

    def all(self) -> dict[str, Stored]:
        return self.some(self.key_names())

    def some(self, keys: Iterable[str]) -> dict[str, Stored]:
        return {key: stored for key in keys if (stored := self.get(key))}

    def get(self, key: str) -> Stored | None:
        return self._read(key)[0]

    def put(self, key: str, value: Secret, resource: str, *, sealer: Sealer | None = None) -> None:
        self.put_all({key: (value, resource)}, sealer=sealer)

    def put_all(self, values: Mapping[str, tuple[Secret, str]], *, sealer: Sealer | None = None) -> None:
        """Each value comes with the resource behind it."""
        if not values:
            return
        sealer = sealer or self._store.sealer
        contents = {key: sealer.encode(self._scope.label, key, value) for key, (value, _) in values.items()}
        if self.directory is None:
            # A workspace's own directory is never made here: it may just have been archived.
            with self._store.root.child(*self._scope.home, create=self._scope.kind == "user") as home:
                self.directory = home.child(*SECRETS_PATH, create=True)
        if sealer.plaintext:
            for key in values:
                if self._replace_plaintext(key, contents[key]):
                    del contents[key]
                    self._changed("write", key, values[key][1])
        self.directory.write_all(contents, lambda key: self._changed("write", key, values[key][1]))

    def delete(self, key: str, resource: str) -> bool:
        deleted = self.directory is not None and self.directory.unlink(key)
        if deleted:
            self._changed("delete", key, resource)
        return deleted

    def move_aside(self, key: str, target: Directory, resource: str) -> None:
        if self.directory:
            self.directory.move(key, target, key)
            self._changed("delete", key, resource, purpose="abandon")

    def reseal(self, key: str, resource: str, *, plaintext_too: bool, sealer: Sealer | None = None) -> bool:
        """Seal a file under the sealing key, keeping its times and any write that lands meanwhile."""
        sealer = sealer or self._store.sealer
        for _ in range(_REPLACE_ATTEMPTS):
            stored, file = self._read(key)
            if not (self.directory and stored and file and stored.value) or stored.kid == sealer.sealing_id:
                break
            if stored.kid is None and not plaintext_too:
                break
            if self.directory.replace(key, file, sealer.encode(self._scope.label, key, stored.value), keep_times=True):
                self._changed("write", key, resource, purpose="reseal")
                return True
        return False

    def restrict_directories(self) -> list[str]:
        """Make the two directories above the files private again, and name those that were not."""
        if self.directory is None:
            return []
        with self._store.root.child(*self._scope.home, SECRETS_PATH[0]) as parent:
            return [directory.path for directory in (parent, self.directory) if directory.restrict()]

    def report_failure(self, key: str, stored: Stored, resource: str) -> None:
        line = audit_line("seal_failure", self._scope, key, resource, reason=stored.failure, wantedKid=stored.kid)
        self._lines.append(line)

    def flush(self) -> None:
        try:
            if self.directory and self._unsynced:
                self._unsynced = False
                self.directory.sync()
        finally:
            self._store.audit.append(self._lines)
            self._lines = []

    def close(self) -> None:
        with self.directory or contextlib.nullcontext():
            self.flush()

    def _replace_plaintext(self, key: str, content: bytes) -> bool:
        """False if there is no file to replace. A boot sweep may seal the file at any moment, and that is one-way."""
        for _ in range(_REPLACE_ATTEMPTS):
            stored, file = self._read(key)
            if not (self.directory and stored and file):
                return False
            # The probe holds no secret, and is reset so that a boot can seal it again.
            if stored.kid and (self._scope, key) != (INSTANCE, PROBE_KEY):
                raise UserError(f"{self._scope.path(key)} is sealed, and plaintext never replaces that; give the ring")
            if self.directory.replace(key, file, content):
                return True
        raise UserError(f"{self._scope.path(key)} keeps changing; stop whatever rewrites it in a loop")

    def _changed(self, event: str, key: str, resource: str, purpose: str | None = None) -> None:
        self._unsynced = True
        self._store.touched.add(self._scope)
        self._lines.append(audit_line(event, self._scope, key, resource, purpose=purpose))

    def _read(self, key: str) -> tuple[Stored | None, File | None]:
        if self.directory is None:
            return None, None
        try:
            file = self.directory.read(key, _MAX_FILE_BYTES)
        except OSError:
            info = self.directory.stat(key)
            if info is None:
                return None, None
            # The runtime may well read what a link points to; it passes over other kinds of file.
            readable_kind = stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)
            return Stored(info.st_mtime, failure="inaccessible" if readable_kind else "not_a_file"), None
        if file is None:
            return None, None
        written, private = file.stat.st_mtime, file.stat.st_mode & 0o777 == FILE_MODE
        try:
            value, kid = self._store.sealer.decode(self._scope.label, key, file.content)
        except SealError as error:
            return Stored(written, None, error.kid, error.reason, private), file
        return Stored(written, value, kid, None, private), file
