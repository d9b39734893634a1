"""The engine for Hadoop Streaming."""
