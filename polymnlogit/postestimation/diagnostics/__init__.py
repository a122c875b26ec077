"""How well a model fits, and which rows drive it."""
