"""The rule set, one module a family. Importing it registers the rules."""

from . import indexing, joining, products, reductions, shapes, tangents

__all__: list[str] = []
