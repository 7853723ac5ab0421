"""Write a derivative once. Have it checked, and have every engine use it."""

import importlib
from typing import TYPE_CHECKING

from .core import (
    AbstractZero,
    ArrayLike,
    DifferentiationError,
    HasForwardMode,
    HasReverseMode,
    InplaceableThunk,
    NoRuleError,
    NoTangent,
    ProjectTo,
    Pullback,
    Quotient,
    RuleConfig,
    RuleError,
    Tangent,
    Thunk,
    TracerError,
    ZeroTangent,
    accumulate,
    as_array,
    broadcast,
    canonicalize,
    composite_rule,
    frule,
    frule_via_ad,
    ignore_derivatives,
    linear_rule,
    map_leaves,
    materialize,
    non_differentiable,
    not_implemented,
    opt_out,
    part_at,
    primitive,
    register_array,
    register_struct,
    register_tracer,
    rrule,
    rrule_via_ad,
    rule_scope,
    scalar_rule,
    strong_multiply,
    tangent_from_parts,
    unbroadcast,
    unthunk,
    zero_tangent,
)
from .core import hooks as _hooks
from .core.dispatch import registry as _registry
from .core.dispatch import terms as _terms

__version__ = "0.2.0"

__all__ = [
    "AbstractZero",
    "ArrayLike",
    "ArrayStruct",
    "DifferentiationError",
    "HasForwardMode",
    "HasReverseMode",
    "InplaceableThunk",
    "NoRuleError",
    "NoTangent",
    "ProjectTo",
    "Pullback",
    "Quotient",
    "RuleConfig",
    "RuleError",
    "Tangent",
    "Thunk",
    "Tracer",
    "TracerError",
    "ZeroTangent",
    "accumulate",
    "adapt",
    "as_array",
    "blockwise",
    "broadcast",
    "canonicalize",
    "checkpoint",
    "compile",
    "composite_rule",
    "constant_call",
    "debug",
    "finite_difference_rule",
    "flatten",
    "from_jax",
    "from_torch",
    "frule",
    "frule_via_ad",
    "grad",
    "hessian",
    "hvp",
    "ignore_derivatives",
    "implicit_rule",
    "is_differentiating",
    "jacobian",
    "jvp",
    "length_rule",
    "linear_rule",
    "map_leaves",
    "materialize",
    "non_differentiable",
    "not_implemented",
    "opt_out",
    "part_at",
    "primitive",
    "register_array",
    "register_struct",
    "register_tracer",
    "rrule",
    "rrule_via_ad",
    "rule_scope",
    "scalar_rule",
    "scan",
    "sparsity",
    "strong_multiply",
    "tangent_from_parts",
    "unbroadcast",
    "unchecked_object_arrays",
    "unthunk",
    "value_and_grad",
    "vjp",
    "vmap",
    "with_value",
    "zero_tangent",
]

# Importing this package loads the core alone, which is all that declaring a rule needs. The rest loads at first use.

_LIBRARIES = ("rules", "scipy", "bijectors")
_SUBPACKAGES = (*_LIBRARIES, "testing", "bridge")
_ON_SIGHT = {
    "torch": "bridge.torch",
    "jax": "bridge.jax",
    "jaxlib": "bridge.jax",
    "autograd": "bridge.autograd",
    "pytensor": "bridge.pytensor",
    "tensorflow": "bridge.tensorflow",
    "mlx": "bridge.mlx",
    "casadi": "bridge.casadi",
    "dask.array": "dask_arrays.kind",
}
"""For another package, our module that knows its values."""
_HOOKS = {
    "rule set": "rules",
    "engine": "engine.config:ENGINE",
    "foreign code": "foreign.protocol",
    "unchecked object arrays": "foreign.object_arrays:unchecked_object_arrays",
    "traceable csr_array": "scipy.sparse:csr_array",
    "scopes in JAX": "bridge.scopes:in_jax",
    "scopes in PyTorch": "bridge.scopes:in_torch",
}
_HOMES = {
    "ArrayStruct": "array_structs",
    "Tracer": "tracing.tracer",
    "adapt": "foreign.adapting.calls",
    "blockwise": "dask_arrays.blockwise",
    "checkpoint": "engine.checkpointing",
    "compile": "compiler",
    "constant_call": "rules.exact_value",
    "debug": "tracing.debugging",
    "finite_difference_rule": "blackbox.difference_rule",
    "flatten": "engine.flattening",
    "from_jax": "bridge.borrowed",
    "from_torch": "bridge.borrowed",
    "grad": "engine.transforms",
    "hessian": "engine.jacobians",
    "hvp": "engine.transforms",
    "implicit_rule": "blackbox.implicit",
    "is_differentiating": "engine.flag",
    "jacobian": "engine.jacobians",
    "jvp": "engine.transforms",
    "length_rule": "engine.singular.lengths",
    "scan": "compiler",
    "sparsity": "engine.sparse_jacobians",
    "unchecked_object_arrays": "foreign.object_arrays",
    "value_and_grad": "engine.transforms",
    "vjp": "engine.transforms",
    "vmap": "batching.mapping",
    "with_value": "rules.exact_value",
}

for _name in _LIBRARIES:
    _terms.declare_terms(f"{__name__}.{_name}", _terms.RULE_SET)
for _name, _module in _ON_SIGHT.items():
    _hooks.load_on_sight(_name, f"{__name__}.{_module}")
_hooks.providers |= {name: f"{__name__}.{provider}" for name, provider in _HOOKS.items()}
_registry.scope_hooks["jax"] = _hooks.Hook("scopes in JAX")
_registry.scope_hooks["torch"] = _hooks.Hook("scopes in PyTorch")


def _in_torch_compile(f: object, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    from .bridge.torch.dynamo import call  # torch.compile follows this statement, and no other way to import

    return call(f, args, kwargs)


_hooks.in_torch_compile = _in_torch_compile

if TYPE_CHECKING:  # a module's __getattr__ would make type checkers accept any misspelt name
    from . import bijectors as bijectors
    from . import bridge as bridge
    from . import scipy as scipy
    from . import testing as testing
    from .array_structs import ArrayStruct
    from .batching.mapping import vmap
    from .blackbox.difference_rule import finite_difference_rule
    from .blackbox.implicit import implicit_rule
    from .bridge.borrowed import from_jax, from_torch
    from .compiler import compile, scan
    from .dask_arrays.blockwise import blockwise
    from .engine.checkpointing import checkpoint
    from .engine.flag import is_differentiating
    from .engine.flattening import flatten
    from .engine.jacobians import hessian, jacobian
    from .engine.singular.lengths import length_rule
    from .engine.sparse_jacobians import sparsity
    from .engine.transforms import grad, hvp, jvp, value_and_grad, vjp
    from .foreign.adapting.calls import adapt
    from .foreign.object_arrays import unchecked_object_arrays
    from .rules.exact_value import constant_call, with_value
    from .tracing.debugging import debug
    from .tracing.tracer import Tracer
else:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_SUBPACKAGES})
