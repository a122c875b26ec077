"""Choices among many fits."""
