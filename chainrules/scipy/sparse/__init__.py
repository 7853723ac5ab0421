"""`scipy.sparse`. A gradient keeps its argument's pattern, and nothing is made dense."""

from scipy import sparse as _theirs

from .._mirrors import fall_through, remember
from . import _arithmetic as _arithmetic
from ._pattern import is_sparse as issparse
from ._structure import constructor as _constructor
from ._structure import kron as kron
from ._structure import kronsum as kronsum
from ._structure import mover as _mover

csr_array, csr_matrix = _constructor(_theirs.csr_array), _constructor(_theirs.csr_matrix)
csc_array, csc_matrix = _constructor(_theirs.csc_array), _constructor(_theirs.csc_matrix)
coo_array, coo_matrix = _constructor(_theirs.coo_array), _constructor(_theirs.coo_matrix)
dia_array, dia_matrix = _constructor(_theirs.dia_array), _constructor(_theirs.dia_matrix)

diags_array, diags, spdiags = _mover(_theirs.diags_array), _mover(_theirs.diags), _mover(_theirs.spdiags)
block_array, bmat, block_diag = _mover(_theirs.block_array), _mover(_theirs.bmat), _mover(_theirs.block_diag)
hstack, vstack = _mover(_theirs.hstack), _mover(_theirs.vstack)
tril, triu = _mover(_theirs.tril), _mover(_theirs.triu)

remember(_theirs.issparse, issparse)

__getattr__, __dir__ = fall_through(__name__, _theirs)
