"""Ordered outcomes: `PolyOrdinal`."""
