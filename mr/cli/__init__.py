"""The `bulksift` command."""
