"""Derivatives for SciPy.

Importing this package registers the rules for SciPy's ufuncs. SciPy's other functions can't be intercepted, so its
subpackages are mirrored here under their own names: `from chainrules.scipy import linalg, special, stats`.
"""

try:
    import scipy
except ImportError as error:
    raise ImportError('chainrules.scipy needs SciPy. Install it with: pip install "chainrules[scipy]"') from error

from . import sparse as sparse
from . import special as special
from ._mirrors import fall_through

__getattr__, __dir__ = fall_through(__name__, scipy)
