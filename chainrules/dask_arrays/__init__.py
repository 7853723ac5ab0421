"""All that knows Dask. It is imported when a Dask array first appears, and `kind` is how the rest reaches it."""
