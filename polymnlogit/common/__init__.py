"""Messages, argument checks, limits and the array type."""
