"""The statsmodels subclasses and their results, which assemble the other layers."""
