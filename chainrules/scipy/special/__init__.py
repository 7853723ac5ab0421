"""`scipy.special`. Its ufuncs are SciPy's own, with rules; its other functions are mirrored."""

# ruff: noqa: F401
from .. import _ufuncs
from .._mirrors import fall_through
from . import _error_function, _hypergeometric, _incomplete, _integrals
from ._bessel import h1vp, h2vp, ivp, jvp, kvp, spherical_in, spherical_jn, spherical_kn, spherical_yn, yvp
from ._elementary import lambertw, sinc, softplus
from ._gamma import comb, factorial, multigammaln, polygamma, zeta
from ._softmax import log_softmax, logsumexp, softmax

__getattr__, __dir__ = fall_through(__name__, _ufuncs)
