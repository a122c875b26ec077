"""The old place of `numerics/solvers/folds.py`, until `degree.py` imports that."""

from polymnlogit.numerics.solvers.folds import fold_shares, held_out_loss

__all__ = ["fold_shares", "held_out_loss"]
