"""Feature ranking by relevance to a label."""
