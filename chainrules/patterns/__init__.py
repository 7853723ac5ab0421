"""Which entries of a result can depend on which entries of an argument, and how few passes then find them all.

Each entry of a traced array is a vertex of a graph, and the array's node is the array of those vertices. Moving entries
about only moves their vertices. An operation that mixes entries makes new vertices, with edges to what they depend on.
So a run costs about as much as the function, and two runs that build equal graphs have the same pattern.

graph          the vertices and edges of one run
reachability   the pattern that a graph implies
colouring      which columns, and which rows, can share a pass
call           what a pattern rule is given
table          the pattern rule of each shipped function, with `products` and `sparse_arrays`

The trace that applies the table is `engine/pattern_trace.py`, since it must choose rules as a differentiation does.
"""
