"""Smooth curves and random intercepts: Gaussian priors whose strengths the data choose."""
