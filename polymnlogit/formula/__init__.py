"""The text of a formula to evaluated factors."""
