"""What every trace shares. In reading order:

tracer          the public base class: operators, methods and NumPy's protocols, as calls of `process`
trace           one run of a function on tracers
traced          the tracers of our own traces, with `traced_scalar` and `traced_array`
views           how a traced array knows the array whose memory it shares
writes          `x[i] = v` and `x += v`, through views
boundary        where values enter a trace and leave it
inputs          the inputs of one call, without their tracers
constants       the guard on arrays that the user changes after they were used
habits          what a function's code does that no tracer is told of, from its `reach` and its `instructions`
"""
