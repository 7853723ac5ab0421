"""`adapt`: running code that leaves NumPy's protocols, with traceable stand-ins for what it calls."""

from .calls import adapt

__all__ = ["adapt"]
