"""Matching the names and ids in users' tables to images."""

import posixpath
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from urllib.parse import unquote

from keyblock.collection.snapshot import Snapshot
from keyblock.errors import Invalid
from keyblock.imaging.names import clean_name
from keyblock.tables.values import fold_case

_NUMBER = re.compile(r"\d{1,30}([.,]0*|([.,]\d{1,30})?[eE]\+\d\d)?")
_ALL_COMPONENTS = 0

type _Normalizer = Callable[[str], str]


class NameMatcher:
    """Matches a name exactly, or else in any letter case, without its extension or leading zeros, or with fewer
    or more leading directories. ImageCLEF's qrels say `03/3793` where its topics say `images/03/3793.jpg`.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = dict.fromkeys(names)
        self._indexes: dict[tuple[_Normalizer, int], dict[str, tuple[str, ...]]] = {}

    def match_name(self, cell: str) -> tuple[str, ...]:
        """Return the best matching name, two names if the match is ambiguous, or none."""
        if found := self._match_path(cell):
            return found
        # A URL is percent-encoded, Windows quotes a copied path, and spreadsheets mark text as '007 or ="007".
        unquoted = unquote(cell).lstrip("='\"").rstrip("'\"")
        return self._match_path(unquoted) if unquoted != cell else ()

    def match_all(self, cells: Sequence[str]) -> list[tuple[str, ...]]:
        return [self.match_name(cell) for cell in cells]

    def _match_path(self, cell: str) -> tuple[str, ...]:
        path = _clean_path(cell)
        if not path or path in self._names:
            return (path,) if path else ()
        path = _fold_name(path)
        components = path.split("/")
        depths = [_ALL_COMPONENTS, len(components)] if len(components) <= self._max_depth else []
        for depth in depths:
            if found := self._match_name(depth, path):
                return found
        if depths and (found := self._match_number(len(components), path)):
            return found
        # Leading directories are dropped only until one exists: 2024/a.jpg is not a.jpg if there is a 2024.
        for start in range(max(len(components) - self._max_depth, 0), len(components)):
            if "/".join(components[start:-1]) in self._directories:
                tail = "/".join(components[start:])
                return self._match_name(_ALL_COMPONENTS, tail) or self._match_number(_ALL_COMPONENTS, tail)
        return ()

    def _match_name(self, depth: int, path: str) -> tuple[str, ...]:
        return self._search_index(_fold_name, depth, path) or self._search_index(
            _remove_extension, depth, path
        )

    def _match_number(self, depth: int, path: str) -> tuple[str, ...]:
        basename = posixpath.basename(path)
        if _NUMBER.fullmatch(basename):
            return self._search_index(_remove_extension_and_zeros, depth, _remove_zeros(path))
        if posixpath.splitext(basename)[0].isdecimal():
            return self._search_index(_remove_stem_zeros, depth, _remove_stem_zeros(path))
        return ()

    def _search_index(self, normalize: _Normalizer, depth: int, path: str) -> tuple[str, ...]:
        """Find the names whose last `depth` components equal `path` once they are normalized."""
        if (normalize, depth) not in self._indexes:
            index = self._indexes[normalize, depth] = {}
            for name in self._names:
                key = "/".join(normalize(name).split("/")[-depth:])
                index[key] = (*index.get(key, ())[:1], name)
        return self._indexes[normalize, depth].get(path, ())

    @cached_property
    def _max_depth(self) -> int:
        return max((name.count("/") + 1 for name in self._names), default=0)

    @cached_property
    def _directories(self) -> set[str]:
        return {_fold_name(directory) for directory in {name.rpartition("/")[0] for name in self._names}}


class SnapshotMatcher:
    """A `NameMatcher` over a snapshot's images, which loads their names only if some cell is not an exact name."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def match_all(self, cells: Sequence[str]) -> list[tuple[str, ...]]:
        paths = [_clean_path(cell) for cell in cells]
        exact = self._snapshot.find_addresses(paths)
        return [
            (p,) if found else self._matcher.match_name(c)
            for c, p, found in zip(cells, paths, exact, strict=True)
        ]

    @cached_property
    def _matcher(self) -> NameMatcher:
        return NameMatcher(self._snapshot.list_names())


def require_unique(cell: str, names: Sequence[str], line: int | None = None) -> str | None:
    """Return the only one of the `names` that `cell` matches, or None. Several are an error."""
    if len(names) > 1:
        prefix = f"line {line}: " if line else ""
        raise Invalid(f"{prefix}{cell!r} may be {names[0]} or {names[1]}; give its whole name")
    return names[0] if names else None


def normalize_id(cell: str) -> str:
    """Return the same string for an id before and after a spreadsheet made it a number: 007, 7 and 7.0."""
    number = Decimal(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None
    return str(int(number)) if number is not None and number == int(number) else fold_case(cell)


def _clean_path(cell: str) -> str:
    try:
        return clean_name(cell)
    except Invalid:
        return ""


def _fold_name(name: str) -> str:
    """Cells are stripped when a table is read, so outer spaces must not matter."""
    return fold_case(name).strip()


def _remove_extension(name: str) -> str:
    return posixpath.splitext(_fold_name(name))[0]


def _remove_zeros(path: str) -> str:
    directory, slash, stem = path.rpartition("/")
    return directory + slash + normalize_id(stem)


def _remove_stem_zeros(name: str) -> str:
    stem, extension = posixpath.splitext(_fold_name(name))
    return _remove_zeros(stem) + extension


def _remove_extension_and_zeros(name: str) -> str:
    return _remove_zeros(_remove_extension(name))
