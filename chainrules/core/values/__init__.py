"""What the core knows of Python's values: arrays, structs, and the signatures and spellings of functions."""
