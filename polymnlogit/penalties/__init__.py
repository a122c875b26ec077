"""What `fit(penalty=...)` can add to the loss, a file each."""
