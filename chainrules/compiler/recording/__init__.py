"""Running a function once, and writing down its operations as a graph.

- `record` runs the function on the tracers of `values`. Their trace, `recorder`, handles elementwise calls and writes.
- `calls` handles the other calls. Each becomes a node of `operations`, `indexing` or `algebra`, or several nodes by
  one of the `definitions`. Otherwise it is an `opaque` call, which the replay makes again.
- `looping` records the loops of `scan`.
- `inlining` tries to record the code of a rule, so that it is fused with the rest.
"""
