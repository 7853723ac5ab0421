"""What all bridges share. In reading order:

bridge          what an engine's author defines, and how a call gets from the engine's values to `bind`
operations      functions of a flat list of arrays, whose derivatives are again such functions
recording       the form of a call that keeps its pullback
mapping         an operation for each row, in one run of the body where that can be
call            one call of a primitive as an operation
host            a call that runs in NumPy
results         its result, as the arrays that the engine gets
native          a call that runs in the engine itself, which `native_bridge` describes
residuals       how a pullback gets from the forward pass to the backward pass
lending         how arrays pass between the engine and NumPy
shapes          the result's shapes and dtypes, before it has been computed
reruns          the checks that a body gives the same result when it runs again
pickling        the rules that travel with a pickled call
borrowing       the other way: an engine's function as a primitive
"""
