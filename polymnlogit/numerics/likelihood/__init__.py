"""A family on some rows as a function of the parameters, and the penalties that wrap it."""
