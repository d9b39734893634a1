"""The clusterers and classifiers that the workbench compares with those of the pipeline."""
