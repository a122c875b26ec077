"""Classes as logical combinations of binary gates."""
