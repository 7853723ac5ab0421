"""`scipy.sparse`. A gradient keeps its argument's pattern, and nothing is made dense."""

from scipy import sparse as _theirs

from .._mirrors import fall_through, register_mirror
from . import _arithmetic as _arithmetic
from ._pattern import is_sparse as issparse
from ._structure import class_mirror as _class
from ._structure import kron as kron
from ._structure import kronsum as kronsum
from ._structure import rearranging_mirror as _rearranging

csr_array, csr_matrix = _class(_theirs.csr_array), _class(_theirs.csr_matrix)
csc_array, csc_matrix = _class(_theirs.csc_array), _class(_theirs.csc_matrix)
coo_array, coo_matrix = _class(_theirs.coo_array), _class(_theirs.coo_matrix)
dia_array, dia_matrix = _class(_theirs.dia_array), _class(_theirs.dia_matrix)

diags_array, diags, spdiags = (
    _rearranging(_theirs.diags_array),
    _rearranging(_theirs.diags),
    _rearranging(_theirs.spdiags),
)
block_array, bmat, block_diag = (
    _rearranging(_theirs.block_array),
    _rearranging(_theirs.bmat),
    _rearranging(_theirs.block_diag),
)
hstack, vstack = _rearranging(_theirs.hstack), _rearranging(_theirs.vstack)
tril, triu = _rearranging(_theirs.tril), _rearranging(_theirs.triu)

register_mirror(_theirs.issparse, issparse)

__getattr__, __dir__ = fall_through(__name__, _theirs)
