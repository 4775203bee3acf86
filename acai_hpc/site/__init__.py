"""What concerns a whole cluster."""
