"""The rule set, one module a family. Importing it registers the rules."""

from . import (
    arithmetic,
    branches,
    complex_parts,
    discrete,
    elementary,
    emath,
    indexing,
    joining,
    products,
    reductions,
    series,
    shapes,
    tangents,
)

__all__: list[str] = []
