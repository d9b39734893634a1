"""A classifier's features other than words, with one module for each group of signals."""
