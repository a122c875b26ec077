"""Any table to plain columns."""
