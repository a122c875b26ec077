"""Proofs that the estimate exists, or that it does not."""
