"""Multinomial logit with polynomial decision boundaries, in statsmodels style."""
