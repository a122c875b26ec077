"""Any function of the coefficients."""
