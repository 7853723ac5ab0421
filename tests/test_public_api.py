"""Every public name is a promise. public_api.txt pins each with its parameters; lines may be added, never changed.

To print the list: `python tests/test_public_api.py`.
"""

import inspect
import re
from pathlib import Path

import numpy as np

import chainrules
import chainrules.bijectors
import chainrules.bridge
import chainrules.testing

MODULES = (chainrules, chainrules.testing, chainrules.bijectors, chainrules.bridge)
MEMBERS = {
    "rrule": ("register", "which", "signatures"),
    "frule": ("register", "which", "signatures"),
    "ProjectTo": ("register",),
    "ArrayStruct": ("implements", "to_dense"),
    "RuleConfig": ("wants",),
    "HasReverseMode": ("rrule_via_ad",),
    "HasForwardMode": ("frule_via_ad",),
    "Bridge": ("bind", "detach", "register", "adopt", "example", "context", "handle", "refusal"),
    "NativeBridge": ("kind", "cast", "vjp", "vmap", "numbers", "resumed"),
    "Operation": ("evaluate", "recording", "pull_back", "push_forward", "specs", "evaluate_compiled", "mapped"),
    "Tracer": ("new_level", "process"),
}
ATTRIBUTES = [
    (chainrules.rrule.which(np.sin, 1.0), "function types name module location shipped"),
    (chainrules.primitive(abs), "body"),
    (chainrules.Tangent(tuple), "primal_type conj"),
    (chainrules.InplaceableThunk(abs, chainrules.Thunk(float)), "add_to thunk"),
]


def describe(name, thing):
    if isinstance(thing, type) and (issubclass(thing, Exception) or "__init__" not in vars(thing)):
        return f"{name}: {thing.__bases__[0].__name__}" if issubclass(thing, Exception) else name
    if name.endswith(".Pullback"):
        return name
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
    return f"{name}{inspect.Signature(parameters)}"


def public_api():
    for module in MODULES:
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            yield describe(f"{module.__name__}.{name}", thing)
            for member in MEMBERS.get(name, ()):
                yield describe(f"{module.__name__}.{name}.{member}", getattr(thing, member))


def test_the_public_api_is_the_pinned_one():
    assert list(public_api()) == Path(__file__).with_name("public_api.txt").read_text("utf-8").splitlines()


def test_the_documented_attributes_exist():
    assert [name for thing, names in ATTRIBUTES for name in names.split() if not hasattr(thing, name)] == []


def test_the_version_is_the_packages():
    project = (Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8")
    assert re.findall(r'^version = "(.*)"', project, re.MULTILINE) == [chainrules.__version__]


def test_every_public_name_is_documented():
    reference = (Path(__file__).parent.parent / "docs" / "api.md").read_text("utf-8")
    for module in MODULES:
        for name in module.__all__:
            assert name == "Pullback" or inspect.getdoc(getattr(module, name)), name
            assert f".{name}\n" in reference or f"`{name}`" in reference, name


if __name__ == "__main__":
    print("\n".join(public_api()))
