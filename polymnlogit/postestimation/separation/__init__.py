"""The report on whether the estimate exists."""
