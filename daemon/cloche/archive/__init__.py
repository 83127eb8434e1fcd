"""What does not fit in a result: one capability that writes, hydrates and reads."""
