"""`scipy.special`. Its ufuncs are SciPy's own, with rules; its other functions are mirrored."""

import scipy.special

from .._mirrors import fall_through

__getattr__, __dir__ = fall_through(__name__, scipy.special)
