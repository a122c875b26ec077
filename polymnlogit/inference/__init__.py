"""What follows from a finished fit: covariances, tests, margins, boundaries, densities."""
