"""From frames and formulas to arrays."""
