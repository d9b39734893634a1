"""Presentation of a run: the HTML report, explanations, evaluation metrics and exports."""
