"""The statsmodels subclasses and their results, a folder for each family."""
