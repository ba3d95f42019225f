"""What tools/package runs."""
