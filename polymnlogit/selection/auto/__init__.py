"""One call from a table to a fit: what each column is, the formula for them, and the fit."""
