"""What a project says about its own tests."""
