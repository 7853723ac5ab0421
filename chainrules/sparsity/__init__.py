"""The pattern of a Jacobian: one more trace, its table of pattern rules, and colouring."""
