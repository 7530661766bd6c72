"""Reading and atomically writing local files."""

import errno
import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from keyblock.errors import Invalid, NotFound

type PathLike = str | os.PathLike[str]

TEMPORARY_MARK = "#"
"""The name of every temporary file contains this character, which no percent-encoded key does."""

_DESCRIPTOR_PATH = re.compile(r"/dev/std(?:out|err)$|/(?:dev|proc/\w+)/fd/")
"""These paths link to an open file. Replacing their target would detach it from the shell's redirection."""


def expand_path(path: PathLike) -> Path:
    if path == "":
        raise Invalid("the path must not be empty; use . for the working directory")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown ~user)


def open_file(path: PathLike) -> BinaryIO:
    try:
        return expand_path(path).open("rb")
    except (OSError, ValueError) as error:
        raise NotFound(f"cannot read {path}: {getattr(error, 'strerror', error)}", "file_not_found") from None


def save_file(chunks: Iterable[bytes], path: PathLike, *, private: bool = False) -> None:
    """Write a file atomically and durably, through any symbolic link. A device or a pipe is written directly.

    A `private` file gets mode 0600. Any other keeps the mode of the file that it replaces.
    """
    expanded = expand_path(path)
    try:
        if _DESCRIPTOR_PATH.match(str(expanded)) or (expanded.exists() and not expanded.is_file()):
            with expanded.open("ab") as stream:
                stream.writelines(chunks)
            return
        target = expanded.resolve()
        with write_atomically(target, 0o600 if private else 0o666, is_kill_safe=True) as file:
            if not private:
                with suppress(OSError):  # There is no such file yet, or the file system has no modes.
                    os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            file.writelines(chunks)
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}", "cannot_write") from None


def sync_directory(directory: Path) -> None:
    """Make the creation or the renaming of a file in `directory` durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems have no such call.
            raise
    finally:
        os.close(descriptor)


@contextmanager
def write_atomically(
    target: Path, mode: int = 0o666, *, is_durable: bool = True, is_kill_safe: bool = False
) -> Iterator[BinaryIO]:
    """Yield a file that replaces `target` if the block succeeds, and is deleted otherwise.

    `is_durable` syncs the file and its directory. `is_kill_safe` deletes the temporary file even after SIGKILL.
    """
    temporary = target.with_name(f".{TEMPORARY_MARK}{secrets.token_hex(6)}~")  # `check` skips `~`.
    with ExitStack() as stack:
        unnamed = _open_unnamed(target.parent, mode) if is_kill_safe else None
        if is_kill_safe and unnamed is None:
            stack.enter_context(_remove_on_exit(temporary))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(temporary, flags, mode) if unnamed is None else unnamed, "wb") as file:
            stack.callback(temporary.unlink, missing_ok=True)
            yield file
            file.flush()
            if is_durable:
                os.fsync(file.fileno())
            if unnamed is not None:
                os.link(f"/proc/self/fd/{unnamed}", temporary, follow_symlinks=True)
        temporary.replace(target)
    if is_durable:
        with suppress(PermissionError):  # A write-only directory cannot be opened.
            sync_directory(target.parent)


def _open_unnamed(directory: Path, mode: int) -> int | None:
    """Return the descriptor of a file that has no name yet; None if the system or the file system has none."""
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(directory, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


def _remove_on_exit(path: Path) -> AbstractContextManager[object]:
    """Start a shell that removes `path` when its input closes: at the context's end, or if this process dies."""
    import subprocess

    command = ["/bin/sh", "-c", 'read -r _; rm -f -- "$0"', str(path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
