"""`scipy.spatial`, with a mirror of its `distance` module."""

import scipy.spatial

from .._mirrors import fall_through
from . import distance as distance

__getattr__, __dir__ = fall_through(__name__, scipy.spatial)
