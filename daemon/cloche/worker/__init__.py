"""A machine of the fleet."""
