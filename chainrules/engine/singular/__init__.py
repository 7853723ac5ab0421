"""Singular points: a smooth function's derivative is right or loud, though one of its steps is not smooth.

A step with no derivative gives a convention: a strong zero, a shared tie, the branch that was taken. That is right for
a mask or a true kink. For `cos(sqrt(x))` at 0 it is a wrong number. So a trace that meets such a step may *doubt*:

doubting   what a trace notes
marks      whether a strong zero or a tie on the tape can matter, in reverse mode
ties       a comparison that held at this point only
kinks      two that settle a tie in different ways
lengths    the square of a length of 0, which is exact and needs no doubt
overflow   a root of a number that has overflowed
hindsight  entries of a tangent that only reverse mode can judge
settling   what a pass does about its doubts
repeating  the same pass again
probe      settles a doubt, by taking the same derivative a little to each side. It never supplies the number
ladder     the limit on one side, from ever smaller steps
gauge      how small those must be
"""
