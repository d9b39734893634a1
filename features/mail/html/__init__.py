"""Extraction of the visible content of an HTML part."""
