"""The commands that follow a fit, a folder each."""
