"""Class densities that agree with a fit."""
