"""Relative-risk ratios by original variable."""
