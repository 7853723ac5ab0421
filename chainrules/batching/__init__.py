"""`vmap`: one more trace, and its table of batching rules. In reading order:

mapping       `vmap` itself: where a batch enters the trace and leaves it
values        the tracers. Each shows one example, and carries the whole batch as its node. See `python_numbers` too
trace         one run on them, with its fast paths
calls         one call: by a batching rule, by the function's definition, or by a loop
table         what a batching rule is. The rules are in `entrywise`, `axes`, `shapes`, `indexing`, `products` and
              `rule_primitives`
looping       the loop, for functions that have no batching rule and for users' rules that can't be traced
writing       writes whose place differs between examples
checkpoints   `checkpoint` inside `vmap`
draws         noticing that the function drew random numbers
footprint     the memory that a batch takes, for callers that can split it
"""
