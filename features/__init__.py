"""Feature extraction from mail."""
