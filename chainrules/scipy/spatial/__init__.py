"""`scipy.spatial`, with mirrors of its `distance` and `transform` modules."""

import scipy.spatial

from .._mirrors import fall_through
from . import distance as distance

__getattr__, __dir__ = fall_through(__name__, scipy.spatial)
