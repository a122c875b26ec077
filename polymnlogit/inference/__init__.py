"""What any command may see of a fit, with Wald and likelihood tests."""
