"""File access below the work directory.

Every step goes through a directory descriptor with O_NOFOLLOW, so no link leads out of the work directory, whoever
plants it and whenever. Every write is a synced temp file and a rename, so a crash leaves each file whole.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from nimblebrain_operator.store.exchange import swap_in

FILE_MODE = 0o600
DIRECTORY_MODE = 0o700
# The runtime passes over dotfiles, and over workspace directories that do not start with `ws_`.
TEMP_PREFIX = ".nimblebrain-operator-tmp-"
# Each file of a group holds a descriptor.
_GROUP_SIZE = 64


class File(NamedTuple):
    content: bytes
    stat: os.stat_result

    def __repr__(self) -> str:
        return "[redacted]"


def temp_name() -> str:
    return TEMP_PREFIX + os.urandom(6).hex()


class Directory:
    def __init__(self, fd: int, path: str) -> None:
        self.fd = fd
        self.path = path

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls(os.open(path, os.O_RDONLY | os.O_DIRECTORY), "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def child(self, *parts: str, create: bool = False, mode: int = DIRECTORY_MODE) -> "Directory":
        if not parts:
            return Directory(os.dup(self.fd), self.path)
        name = parts[0]
        try:
            opened = self._enter(name)
        except FileNotFoundError:
            if not create:
                raise
            opened = self.make(name, mode)
            self.sync()
        if len(parts) == 1:
            return opened
        with opened:
            return opened.child(*parts[1:], create=create, mode=mode)

    def make(self, name: str, mode: int = DIRECTORY_MODE) -> "Directory":
        """The new directory is durable after `sync`."""
        with contextlib.suppress(FileExistsError), self._naming(name):
            os.mkdir(name, mode, dir_fd=self.fd)
        made = self._enter(name)
        self._hand_over(made.fd)
        return made

    def names(self, *parts: str) -> list[str]:
        """The entries of this directory or one below it; none if it does not exist."""
        try:
            with self.child(*parts) as directory:
                return os.listdir(directory.fd)
        except FileNotFoundError:
            return []

    def folders(self, name: str) -> list[str]:
        """The directories in a child of this one, and the links, which may stand for one."""
        try:
            with self.child(name) as directory, os.scandir(directory.fd) as entries:
                return [entry.name for entry in entries if entry.is_symlink() or entry.is_dir()]
        except FileNotFoundError:
            return []

    def stat(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self.fd, follow_symlinks=False)
        except FileNotFoundError:
            return None
        except OSError as error:
            error.filename = self.path + name
            raise

    def read(self, name: str, limit: int) -> File | None:
        try:
            # O_NONBLOCK, so that a FIFO cannot hang us.
            fd = self._open(name, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        try:
            info = os.fstat(fd)
            if not stat.S_ISREG(info.st_mode):
                raise OSError(errno.EISDIR, "not a regular file", self.path + name)
            if info.st_size > limit:
                raise OSError(errno.EFBIG, f"larger than the limit of {limit >> 20} MiB", self.path + name)
            return File(os.read(fd, info.st_size), info)
        finally:
            os.close(fd)

    def write(self, name: str, content: bytes) -> None:
        """Replace a file. The new name is durable after `sync`."""
        self.write_all({name: content}, lambda _: None)

    def write_all(self, contents: Mapping[str, bytes], on_written: Callable[[str], None]) -> None:
        """Each file is synced before its rename, but a group of them waits for the disk together."""
        names = list(contents)
        for start in range(0, len(names), _GROUP_SIZE):
            with contextlib.ExitStack() as stack:
                group = names[start : start + _GROUP_SIZE]
                temps = [stack.enter_context(self._temp_file(name, contents[name])) for name in group]
                if len(group) > 1 and sys.platform == "linux":
                    for _, fd in temps:
                        # Starts the write-back and does not wait for it.
                        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
                for name, (temp, fd) in zip(group, temps, strict=True):
                    with self._naming(name):
                        os.fsync(fd)
                        os.rename(temp, name, src_dir_fd=self.fd, dst_dir_fd=self.fd)
                    on_written(name)

    def replace(self, name: str, old: File, content: bytes, *, keep_times: bool = False) -> bool:
        """Replace a file only if it is still `old`; the runtime writes the same files and takes no lock."""
        with self._naming(name), self._temp_file(name, content) as (temp, fd):
            try:
                if keep_times:
                    os.utime(fd, ns=(old.stat.st_atime_ns, old.stat.st_mtime_ns))
                os.fsync(fd)
                return swap_in(self.fd, temp, fd, name, old.stat)
            finally:
                self.unlink(temp)

    def open_for_append(self, name: str, mode: int = FILE_MODE) -> int:
        fd = self._open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, mode)
        self._hand_over(fd)
        return fd

    def lock(self, name: str) -> int:
        """Held until the descriptor is closed. Raises BlockingIOError if another process holds it."""
        # Opened for reading, so that it works on a volume that has turned read-only. NFS insists on writing.
        for access in (os.O_RDONLY, os.O_WRONLY):
            fd = self._open(name, access | os.O_CREAT | os.O_NONBLOCK)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._hand_over(fd)
                break
            except OSError as error:
                os.close(fd)
                if error.errno != errno.EBADF or access == os.O_WRONLY:
                    raise
        return fd

    def unlink(self, name: str) -> bool:
        try:
            with self._naming(name):
                os.unlink(name, dir_fd=self.fd)
        except FileNotFoundError:
            return False
        return True

    def remove_tree(self, name: str) -> None:
        info = self.stat(name)
        if info and stat.S_ISDIR(info.st_mode):
            with self._naming(name):
                shutil.rmtree(name, dir_fd=self.fd)
        elif info:
            self.unlink(name)

    def move(self, name: str, target: "Directory", target_name: str) -> None:
        with self._naming(name):
            os.rename(name, target_name, src_dir_fd=self.fd, dst_dir_fd=target.fd)
        target.sync()
        if target is not self:
            self.sync()

    def restrict(self, name: str = ".") -> bool:
        """Put back the private mode of a file, or of this directory. True if it had changed."""
        mode = DIRECTORY_MODE if name == "." else FILE_MODE
        info = self.stat(name)
        # Only permission bits count: a volume with an fsGroup hands its setgid bit down.
        if info is None or info.st_mode & 0o777 == mode or stat.S_ISLNK(info.st_mode):
            return False
        fd = self._open(name, os.O_RDONLY | os.O_NONBLOCK)
        try:
            with self._naming(name):
                os.fchmod(fd, mode | info.st_mode & stat.S_ISGID)
        finally:
            os.close(fd)
        return True

    def sync(self) -> None:
        os.fsync(self.fd)

    def _enter(self, name: str) -> "Directory":
        return Directory(self._open(name, os.O_RDONLY | os.O_DIRECTORY), f"{self.path}{name}/")

    def _open(self, name: str, flags: int, mode: int = FILE_MODE) -> int:
        try:
            return os.open(name, flags | os.O_NOFOLLOW, mode, dir_fd=self.fd)
        except OSError as error:
            error.filename = self.path + name
            raise

    def _hand_over(self, fd: int) -> None:
        """What root creates goes to the directory's owner, or the runtime could not read it."""
        if os.geteuid() == 0 and (owner := os.fstat(self.fd)).st_uid != 0:
            os.fchown(fd, owner.st_uid, owner.st_gid)

    @contextlib.contextmanager
    def _temp_file(self, name: str, content: bytes) -> Iterator[tuple[str, int]]:
        """Written and not yet synced. Errors name the file that it is for."""
        temp = temp_name()
        with self._naming(name):
            fd = self._open(temp, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        try:
            with self._naming(name):
                self._hand_over(fd)
                while content:
                    content = content[os.write(fd, content) :]
            yield temp, fd
        except OSError:
            self.unlink(temp)
            raise
        finally:
            os.close(fd)

    @contextlib.contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = self.path + name
            raise
