"""`scipy.spatial.transform`, with mirrors of `Rotation` and `Slerp`."""

# ruff: noqa: F401
import scipy.spatial.transform

from ..._mirrors import fall_through
from ._rotation import Rotation, Slerp

__getattr__, __dir__ = fall_through(__name__, scipy.spatial.transform)
