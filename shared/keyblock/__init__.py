"""Search by example image, with a measure of how hard the query is.

>>> photos = Keyblock().collection("photos")  # doctest: +SKIP
>>> photos.add("~/Pictures")  # doctest: +SKIP
>>> photos.search("beach.jpg").matches  # doctest: +SKIP
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keyblock.client.arguments import Example, Filter
    from keyblock.client.library import Keyblock
    from keyblock.errors import KeyblockError

__all__ = ["Example", "Filter", "Keyblock", "KeyblockError"]

_MODULES = {
    "Example": "client.arguments",
    "Filter": "client.arguments",
    "Keyblock": "client.library",
    "KeyblockError": "errors",
}


def __getattr__(name: str) -> Any:
    """Import each public name on first use, so that `keyblock --help` and worker processes start quickly."""
    if name not in _MODULES:
        raise AttributeError(f"module 'keyblock' has no attribute {name!r}")
    return getattr(importlib.import_module(f"keyblock.{_MODULES[name]}"), name)
