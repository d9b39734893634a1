"""Tokenization, term hashing and term weighting."""
