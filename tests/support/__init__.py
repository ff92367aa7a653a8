"""Real servers and patient waits for the tests."""
