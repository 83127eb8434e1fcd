"""The Seatbelt backend. It is unverified: it has not run on macOS."""
