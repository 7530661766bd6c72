"""Names for the array types that pass between modules."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

type Pixels = NDArray[np.uint8]
"""A working image: (height, width, 3), sRGB, C-contiguous."""

type Columns = Mapping[str, Array]
"""Named arrays: the descriptors of one image, or of many with one row each."""
