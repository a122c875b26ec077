"""The ridge penalty, for every family."""
