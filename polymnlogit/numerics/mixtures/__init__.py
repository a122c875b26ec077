"""Gaussian mixtures, plain and tilted."""
