"""Code that leaves NumPy's protocols: object arrays, the Array API, `adapt`, and the checks of such runs."""
