"""A seeded soak under faults: `python -m tests.chaos --help`."""
