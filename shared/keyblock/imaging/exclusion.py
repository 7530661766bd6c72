"""The glob patterns of `add --exclude`, compiled to a predicate on names."""

import glob
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

type NamePredicate = Callable[[str], bool]
"""Takes a name relative to the added path. The name of a directory ends with `/`."""


def exclude_nothing(name: str) -> bool:
    return False


def compile_exclusions(patterns: Iterable[str], root: Path, root_label: str) -> NamePredicate:
    """Return a predicate for the names below `root` that match a pattern, or whose directory does.

    Letter case is ignored. A pattern matches at any depth, `root_label` included, unless it starts
    with `/`, `./` or the path of `root`. A trailing `/` restricts it to directories.
    """
    label_prefix = f"{root_label}/" if root_label else ""
    expressions = [
        glob.translate(expanded, recursive=True, include_hidden=True, seps="/")
        for pattern in map(_normalize_path, patterns)
        for expanded in _expand_pattern(pattern, root, _normalize_path(root_label))
    ]
    if not expressions:
        return exclude_nothing
    compiled = re.compile("|".join(expressions), re.IGNORECASE)
    return lambda name: compiled.match(_normalize_path(label_prefix + name.lstrip("/"))) is not None


def _expand_pattern(pattern: str, root: Path, root_label: str) -> Iterator[str]:
    """Yield the globs over whole names, `root_label` included, that are equivalent to `pattern`."""
    label_prefix = f"{glob.escape(root_label)}/" if root_label else ""
    is_anchored = pattern.startswith(("/", "./"))
    candidates = (
        [(start, pattern.removeprefix(".")) for start in ("", label_prefix)]
        if is_anchored
        else [("**/", pattern)]
    )
    # Shell completion writes a pattern as a path on disk, relative or absolute.
    for root_path in (root, root.absolute()):
        root_prefix = _normalize_path(str(root_path)).rstrip("/") + "/"
        if (path := pattern.removeprefix("./")).startswith(root_prefix):
            candidates.append((label_prefix, path.removeprefix(root_prefix)))
        if root_label and f"{path.rstrip('/')}/" == root_prefix:
            candidates.append((label_prefix, "**"))
    for start, remainder in candidates:
        if body := remainder.strip("/"):
            # A name such as "[2019] Rome" is also tried literally.
            for variant in {body, body.replace("[", "[[]")}:
                yield f"{start}{variant}/**"
                if not remainder.endswith("/"):
                    yield f"{start}{variant}"


def _normalize_path(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/")
