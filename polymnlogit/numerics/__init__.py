"""Arrays in, arrays out: objectives, solvers, separation and mixtures."""
