"""The rule set, one module a family. Importing it registers the rules."""

from . import products, reductions, tangents

__all__: list[str] = []
