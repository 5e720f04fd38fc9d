"""What a job is, and what becomes of it. Nothing here does I/O or needs a loop."""
