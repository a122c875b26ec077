"""The one path from new rows to predictions."""
