"""Every shipped rule has a checker case, and every NumPy function that can be overridden has a rule or a reason."""

import numpy as np
from numpy.testing import overrides

import chainrules as cr
from chainrules.core.values.spelling import numpy_name
from chainrules.testing.tree import Tree
from tests.rules.case import all_cases

LEFT_OUT = {
    "it takes only integers": """bitwise_and bitwise_count bitwise_or bitwise_xor invert left_shift right_shift gcd lcm
        packbits unpackbits ravel_multi_index unravel_index ix_""",
    "it takes dates": "isnat is_busday busday_count busday_offset datetime_as_string",
    "NumPy dispatches it only on `like=`, never on its data": """arange array asanyarray asarray ascontiguousarray
        asfortranarray require empty zeros ones full eye identity tri frombuffer fromfile fromfunction fromiter
        fromstring genfromtxt loadtxt""",
}
NAMESPACES = {"": np, "linalg.": np.linalg, "fft.": np.fft, "emath.": np.emath, "stride_tricks.": np.lib.stride_tricks}


def shipped_rules():
    rules = (*cr.rrule.signatures(), *cr.frule.signatures())
    return {rule for rule in rules if rule.module.startswith("chainrules.rules.")}


def overridable():
    """The public functions that NumPy would hand to a tracer. Those for strings and records live in other modules."""
    known = overrides.get_overridable_numpy_array_functions() | overrides.get_overridable_numpy_ufuncs()
    by_name = {f.__name__ for f in known}
    return {
        prefix + name: f
        for prefix, module in NAMESPACES.items()
        for name, f in vars(module).items()
        # With `like=`, NumPy lists a twin of the public function.
        if callable(f) and not name.startswith("_") and (f in known or (module is np and name in by_name))
    }


def test_every_rule_has_a_case():
    reached = set()
    for case in all_cases().values():
        args = Tree(case.args, str).value
        reached |= {direction.which(case.f, *args, **case.fkwargs) for direction in (cr.rrule, cr.frule)}
    missing = sorted(map(repr, shipped_rules() - reached))
    assert not missing, "Add a case to tests/rules/cases for:\n" + "\n".join(missing)


def test_every_overridable_function_has_a_rule_or_a_reason():
    covered = {rule.function for rule in shipped_rules()}
    excused = {getattr(np, name) for names in LEFT_OUT.values() for name in names.split()}
    functions = overridable()
    assert {"sin", "sum", "linalg.solve", "fft.rfft", "emath.sqrt"} <= functions.keys()
    missing = sorted(name for name, f in functions.items() if numpy_name(f) not in covered and f not in excused)
    assert not missing, f"Give these a rule, or a reason in LEFT_OUT: {' '.join(missing)}"


def test_every_method_of_a_float_ufunc_has_a_rule():
    covered = {rule.function for rule in shipped_rules()}
    missing = []
    for f in covered:
        if isinstance(f, np.ufunc) and not f.signature and f.nin <= 2 and f"{'d' * f.nin}->d" in f.types:
            methods = ("at", "outer", "reduce", "accumulate", "reduceat") if f.nin == 2 else ("at",)
            missing += [f"{f.__name__}.{method}" for method in methods if getattr(f, method) not in covered]
    assert not missing


def test_nothing_that_is_left_out_has_a_rule():
    covered = {rule.function for rule in shipped_rules()}
    assert not [name for names in LEFT_OUT.values() for name in names.split() if getattr(np, name) in covered]
