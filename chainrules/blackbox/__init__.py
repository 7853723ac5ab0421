"""Rules for functions that can't be traced: from the equation that they solve, or from their values alone."""
