"""What to run: the spec, the snapshot, and submitting them."""
