"""What authors call: `rrule` and `frule`, and a helper for each kind of rule."""
