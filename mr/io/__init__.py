"""File systems, input splits, and the files of runs, settings and labels."""
