"""Directory traversal: the files below a directory in name order, each once even if symbolic links loop."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from pathlib import Path

from keyblock.imaging import formats
from keyblock.imaging.exclusion import NamePredicate
from keyblock.imaging.items import EXCLUDED_REASON, RejectedFile, build_failure, build_rejection

_EXTRACTED_BACKUP_REASON = "an extracted Keyblock backup; restore the original archive with `keyblock import`"
_STORE_ENTRIES = frozenset({"data", "lock", "manifests"})
"""The top level of a directory store, such as a copy of the data directory."""


@dataclass(frozen=True)
class FoundFile:
    """A regular file: its raw name in the source, its path, and its size in bytes.

    `may_have_sidecar` is False if its directory is known to contain no JSON file.
    """

    name: str
    path: str
    size: int
    may_have_sidecar: bool


def find_files(
    root: Path, data_directory: Path | None, is_excluded: NamePredicate, root_label: str
) -> Iterator[FoundFile | RejectedFile]:
    """Yield the single file `root`, or every file below that directory.

    `data_directory`, system directories and excluded directories are not entered. Only the names of
    rejected entries start with `root_label`.
    """
    real_root = Path(os.path.realpath(root))
    real_data_directory = Path(os.path.realpath(data_directory)) if data_directory else None
    visited: set[Path] = set()
    pending = [("", str(root), True)]
    while pending:
        relative_path, path, may_have_sidecar = pending.pop()
        name = relative_path or root.name or str(root)
        reported_name = f"{root_label}{relative_path}" or name
        build_skip = partial(build_rejection, reported_name, "skipped")
        try:
            file_stat = os.stat(path)  # noqa: PTH116 - building a Path costs more than the call
            if not stat.S_ISDIR(file_stat.st_mode):
                if is_excluded(name):
                    yield build_skip(EXCLUDED_REASON)
                elif stat.S_ISREG(file_stat.st_mode):
                    yield FoundFile(name, path, file_stat.st_size, may_have_sidecar)
                else:
                    yield build_skip("a pipe, socket or device")
            elif is_excluded(f"{relative_path}/"):
                yield build_skip(EXCLUDED_REASON)
            elif formats.is_system_file(f"{relative_path}/"):
                yield build_skip("a system directory (recycle bin, snapshots or cache)")
            elif (real_path := Path(path).resolve()) == real_data_directory:
                if not relative_path:
                    yield build_skip("Keyblock's own data directory")
            elif real_path in visited or (
                relative_path and _is_redundant_link(Path(path), real_path, real_root, real_data_directory)
            ):
                yield build_skip("a symbolic link to a directory that is already covered")
            else:
                visited.add(real_path)
                # Sort by stem, so that `a.jpg` precedes `a - Copy.jpg` and is the one that `skip_duplicates` keeps.
                children = sorted(os.listdir(path), key=os.path.splitext, reverse=True)  # noqa: PTH208
                if formats.is_backup_listing(children):
                    yield build_rejection(reported_name, "failed", _EXTRACTED_BACKUP_REASON)
                elif _STORE_ENTRIES.issubset(children):
                    yield build_skip("a Keyblock data directory")
                else:
                    has_json = any(child.endswith(".json") for child in children)
                    pending += [
                        (f"{relative_path}/{child}", f"{path}/{child}", has_json) for child in children
                    ]
        except OSError as error:
            if is_excluded(name):
                yield build_skip(EXCLUDED_REASON)
            elif isinstance(error, FileNotFoundError):
                yield build_rejection(
                    reported_name, "failed", "a broken link, or a file that has just been removed"
                )
            else:
                yield build_failure(reported_name, error)


def label_directories(directories: Sequence[Path]) -> list[str]:
    """Return each directory's base name, with as many parents as keep their files' names distinct.

    `y/2023` and `y/2024` give `2023` and `2024`; `a/DCIM` and `b/DCIM` give `a/DCIM` and `b/DCIM`.
    """
    # A symbolic link keeps its own name, but `..` can only be resolved on disk.
    paths = [(path.resolve() if ".." in path.parts else path.absolute()).parts[1:] for path in directories]
    starts = [max(len(parts) - 1, 0) for parts in paths]
    while True:
        by_first_part: dict[tuple[str, ...], list[int]] = {}
        for index, (parts, start) in enumerate(zip(paths, starts, strict=True)):
            by_first_part.setdefault(parts[start : start + 1], []).append(index)
        labels = [parts[start:] for parts, start in zip(paths, starts, strict=True)]
        ambiguous = {
            index
            for group in by_first_part.values()
            for outer, inner in permutations(group, 2)
            if labels[inner][: len(labels[outer])] == labels[outer]
            and paths[inner][: starts[inner]] != paths[outer][: starts[outer]]
            for index in ([outer] if starts[outer] else [inner])
        }
        if not ambiguous:
            return ["/".join(label) for label in labels]
        for index in ambiguous:
            starts[index] -= 1


def _is_redundant_link(path: Path, real_path: Path, real_root: Path, data_directory: Path | None) -> bool:
    """Return whether `path` is a symbolic link into `real_root` or `data_directory`, or to an ancestor."""
    return path.is_symlink() and (
        real_path.is_relative_to(real_root)
        or real_root.is_relative_to(real_path)
        or path.parent.resolve().is_relative_to(real_path)
        or (data_directory is not None and real_path.is_relative_to(data_directory))
    )
