"""The behavioural suite: what users can rely on, whatever the backend."""
