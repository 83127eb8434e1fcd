"""The test runners: how each is started, and how its report becomes a verdict."""
