"""Name resolution for added files. An image is replaced only by an import with `replace` set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from keyblock.collection.snapshot import RowAddress, Snapshot
from keyblock.imaging.names import resolve_collision


@dataclass(frozen=True)
class Resolution:
    """The name under which a file is stored, and what storing it does."""

    name: str
    action: Literal["add", "replace", "unchanged"]


@dataclass(frozen=True)
class ImportScope:
    """The replacement rights of one import. An import never replaces an image that one of its files corresponds to.

    Those are the images whose `added` column equals `created_at`, the names in `claimed_names`, and the names for
    which `was_claimed` is true, which earlier steps of the import claimed without adding an image.
    """

    replace: bool
    created_at: float
    was_claimed: Callable[[str], bool] = lambda name: False
    claimed_names: set[str] = field(default_factory=set)


class NameResolver:
    """Resolves files one at a time, against a snapshot and the resolutions recorded so far."""

    def __init__(self, snapshot: Snapshot, names: Sequence[str]) -> None:
        """`names` are located in one pass; any other name is located on first use."""
        self._snapshot = snapshot
        self._recorded_hashes: dict[str, str] = {}
        self._addresses = dict(zip(names, snapshot.find_addresses(names), strict=True))

    def resolve_name(
        self, name: str, sha256: str, scope: ImportScope, may_replace: bool = True
    ) -> Resolution:
        """If `name` holds other bytes that may not be replaced, hash digits are appended to it."""
        if self.get_hash(name) not in (None, sha256) and may_replace and self._is_replaceable(name, scope):
            return Resolution(name, "replace")
        name = resolve_collision(name, sha256, self.get_hash)
        return Resolution(name, "add" if self.get_hash(name) is None else "unchanged")

    def record_name(self, name: str, sha256: str, scope: ImportScope) -> None:
        """Make later calls see that an import has given `name` the bytes with this hash."""
        self._recorded_hashes[name] = sha256
        scope.claimed_names.add(name)

    def get_address(self, name: str) -> RowAddress | None:
        """Return the row that has `name` in the snapshot."""
        if name not in self._addresses:
            self._addresses[name] = self._snapshot.find_addresses([name])[0]
        return self._addresses[name]

    def get_hash(self, name: str) -> str | None:
        """Return the SHA-256 of the bytes that have `name`, or None if the name is free."""
        address = self.get_address(name)
        return self._recorded_hashes.get(name) or (self._snapshot.get_sha256(address) if address else None)

    def _is_replaceable(self, name: str, scope: ImportScope) -> bool:
        if not scope.replace or name in scope.claimed_names:
            return False
        address = self.get_address(name)
        is_own_image = address is not None and self._snapshot.get_value(address, "added") == scope.created_at
        return not is_own_image and not scope.was_claimed(name)
