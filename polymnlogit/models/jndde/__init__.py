"""Joint network and data density estimation."""
