"""Free parameters to coefficients: classes, ties, constraints and omitted columns."""
