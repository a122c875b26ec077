"""What `fit(cov_type=...)` can estimate, a file each."""
