"""`adapt`: running code that leaves NumPy's protocols, with traceable stand-ins for what it calls.

`rewriting` compiles a function's source again, so that `g(x)` reads `hooks.callee(g)(x)`, and likewise for attributes
and operators. `calls` decides what is called in place of `g`: one of the `stand_ins`, an adapted copy of `g`,
or, for `unfollowed` code, `g` itself. A function with no source is adapted less fully, by `rebinding` its globals.
"""
