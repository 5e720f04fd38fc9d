"""Real servers on loopback, and ways to break them, for the tests to run against."""
