"""`select_rules`: the search among logical structures."""
