"""Parses mail files into messages as a mail client displays them."""
