"""The built-in engine. It differentiates plain NumPy code with rules alone, and holds no derivative formula."""
