"""What a function depends on besides its arguments, and whether any of it has changed since it was recorded.

- `walk` goes from the function to every object that it can reach, along the variables and `attributes` whose names
  `bytecode` finds in its code. The result is a `watch`.
- `snapshot` remembers the state of those objects, and compares it before each replay.
- `randomness` notices random draws, and reads of clocks and files, which no replay could repeat.
- `libraries` lists the packages and types that are assumed not to change, and `extensions` finds the compiled functions
  of which nothing can be assumed.
- `floating_point` tells whether an overflow or an invalid operation would be an error, which no replay would raise.
"""
