"""What `drayard inspect` prints."""
