"""How much each term matters, and its shape."""
