"""Canopies, density and connected components."""
