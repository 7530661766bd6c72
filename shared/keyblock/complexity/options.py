"""The variants of the n-block model."""

from typing import Literal

NBlock = Literal["uni", "bi", "tri"]
Order = Literal["raster", "zigzag"]
Smoothing = Literal["paper", "witten-bell"]
