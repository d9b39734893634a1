"""Job execution, storage and interfaces. `pipeline.py` defines the whole algorithm in one module."""
