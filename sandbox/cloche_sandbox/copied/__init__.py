"""What the macOS and Windows backends share: a private copy of the world, watched by threads."""
