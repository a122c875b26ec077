"""Running a function over row blocks: threads, Dask and progress."""
