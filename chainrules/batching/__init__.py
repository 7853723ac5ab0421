"""`vmap`: one more trace, and its table of batching rules."""
