"""Decision boundaries and their plots."""
