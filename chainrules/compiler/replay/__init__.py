"""Turning a graph into a Python function.

`numpy_calls` is the backend that needs only NumPy. It and the native backend both write their Python with `source`, and
ask `lifetimes` which arrays they may overwrite.
"""
