"""Clocks, the deadline heap and calendar rules. Nothing here knows of jobs."""
