"""The scheduler: its public front, its tasks and handles, and the engine that runs them."""
