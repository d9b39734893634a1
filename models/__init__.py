"""Clustering and classification of features. This package is independent of Hadoop and of file I/O."""
