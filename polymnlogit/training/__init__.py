"""A model's arguments to checked training rows."""
