"""The rule set, one module a family. Importing it registers the rules."""

from . import (
    arithmetic,
    branches,
    complex_parts,
    containers,
    discrete,
    elementary,
    emath,
    indexing,
    inplace,
    joining,
    mapping,
    padding,
    products,
    rearranging,
    reductions,
    selecting,
    series,
    shapes,
    sorting,
    tangents,
)

__all__: list[str] = []
