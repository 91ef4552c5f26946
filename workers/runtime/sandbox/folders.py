"""Reading and writing, from outside, in a folder that a confined program can change. No link there is followed."""

import os
import shutil
import stat
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_BYTES = 1 << 28


class Folder:
    """Names are relative, and its methods raise OSError."""

    def __init__(self, path: str) -> None:
        self.path = path

    @contextmanager
    def _parent(self, name: str, *, make: bool = False) -> Generator[tuple[int, str]]:
        *steps, last = name.split(os.sep)
        folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for step in steps:
                if make:
                    with suppress(FileNotFoundError):
                        if not stat.S_ISDIR(os.lstat(step, dir_fd=folder).st_mode):
                            os.unlink(step, dir_fd=folder)
                    with suppress(FileExistsError):
                        os.mkdir(step, 0o700, dir_fd=folder)
                folder, outer = os.open(step, _FOLDER, dir_fd=folder), folder
                os.close(outer)
            yield folder, last
        finally:
            os.close(folder)

    @contextmanager
    def open(self, name: str) -> Generator[BinaryIO]:
        with self._parent(name) as (folder, last):
            descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(f"{name} is not a regular file")
        with open(descriptor, "rb") as file:
            yield file

    def read(self, name: str) -> bytes:
        """Empty if there is no such file."""
        with suppress(OSError), self.open(name) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _MOST_BYTES))
        return b""

    def write(self, name: str, data: bytes) -> None:
        with self._parent(name, make=True) as (folder, last):
            draft = f".{os.urandom(6).hex()}.tmp"
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
            ) as file:
                file.write(data)
            try:
                os.rename(draft, last, src_dir_fd=folder, dst_dir_fd=folder)
            except IsADirectoryError:
                _remove(folder, last)
                os.rename(draft, last, src_dir_fd=folder, dst_dir_fd=folder)

    def link(self, name: str, target: str) -> None:
        with self._parent(name, make=True) as (folder, last):
            _remove(folder, last)
            os.symlink(target, last, dir_fd=folder)

    def make(self, name: str) -> None:
        with self._parent(f"{name}/", make=True):
            pass

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), self._parent(name) as (folder, last):
            _remove(folder, last)

    def rename(self, name: str, new_last: str) -> None:
        with self._parent(name) as (folder, last):
            with suppress(PermissionError):
                os.fchmod(folder, os.fstat(folder).st_mode | stat.S_IRWXU)
            os.rename(last, new_last, src_dir_fd=folder, dst_dir_fd=folder)


def _remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            shutil.rmtree(name, dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)


def remove_tree(path: str) -> None:
    """As much as can be removed, folders without write permission included, such as those of Go's cache."""
    for _, folders, _, descriptor in os.fwalk(path) if os.path.isdir(path) else ():
        for name in folders:
            with suppress(OSError):
                if stat.S_ISDIR(os.lstat(name, dir_fd=descriptor).st_mode):
                    os.chmod(name, 0o700, dir_fd=descriptor)
    shutil.rmtree(path, ignore_errors=True)
