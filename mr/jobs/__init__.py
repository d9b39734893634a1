"""Thin mrjob jobs, grouped by stage. `pipeline.py` defines their order."""
