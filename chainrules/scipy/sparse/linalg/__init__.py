"""`scipy.sparse.linalg`. A singular system, or an iteration that did not converge, has no derivative."""

from scipy.sparse import linalg as _theirs

from ..._mirrors import fall_through
from ._direct import factorized as factorized
from ._direct import inv as inv
from ._direct import splu as splu
from ._direct import spsolve as spsolve
from ._direct import spsolve_triangular as spsolve_triangular
from ._eigen import eigsh as eigsh
from ._functions import expm_multiply as expm_multiply
from ._functions import norm as norm
from ._iterative import bicgstab as bicgstab
from ._iterative import cg as cg
from ._iterative import gmres as gmres
from ._operators import LinearOperator as LinearOperator
from ._operators import aslinearoperator as aslinearoperator

__getattr__, __dir__ = fall_through(__name__, _theirs)
