"""The class shares of unlabelled rows."""
