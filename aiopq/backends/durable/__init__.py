"""The backend that both stores share: it batches calls, keeps leases and encodes values."""
