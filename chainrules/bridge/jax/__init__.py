"""JAX. In reading order:

primitive     an operation as a primitive of JAX, with its rule for each transformation
programs      native operations as JAX's own programs
bridge        the bridge itself, and what native code needs of JAX
lender        what `from_jax` needs
"""

from .. import needs_extra

with needs_extra("jax"):
    from . import bridge as bridge
