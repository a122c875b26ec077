"""Evaluated factors to the working basis."""
