"""`scan`: a Python loop, which under `compile` stays one loop, as do its derivatives.

- `scanning` runs the steps. Under `compile` it runs only the first, until the carry's types have settled.
- `capturing` makes the user's step a function of flat lists of arrays, and checks that it depends on nothing else.
- `transforming` turns the rest of the loop into another loop for each differentiation or `vmap` around it, innermost
  first. `recording.looping` then records that.
"""
