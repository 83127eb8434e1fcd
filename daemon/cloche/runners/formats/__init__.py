"""The reports that a command which runs whole can print or write: TAP and JUnit XML."""
