"""Whole fits of the softmax model."""
