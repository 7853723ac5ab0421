"""Maps between constrained parameters and unconstrained coordinates, each with a hand-written `rrule`.

A batch is the columns of a matrix. The package uses only the public API of chainrules, as any library would.
"""

from .. import is_differentiating
from ._lkj import lkj_invlink, lkj_link
from ._mapping import map_columns, map_concat, sum_columns
from ._positive_definite import getpd, lower, pd_link, pd_logpdf_with_trans, replace_diag
from ._scale import locscale_maximum, locscale_minimum, log_logabsdetjac, scale_logabsdetjac
from ._simplex import simplex_invlink, simplex_link, simplex_logabsdetjac

__all__ = [
    "getpd",
    "is_differentiating",
    "lkj_invlink",
    "lkj_link",
    "locscale_maximum",
    "locscale_minimum",
    "log_logabsdetjac",
    "lower",
    "map_columns",
    "map_concat",
    "pd_link",
    "pd_logpdf_with_trans",
    "replace_diag",
    "scale_logabsdetjac",
    "simplex_invlink",
    "simplex_link",
    "simplex_logabsdetjac",
    "sum_columns",
]
