"""How a call finds its rule: `primitive` and `interception` hand it to an engine, and `lookup` asks the `registry`."""
