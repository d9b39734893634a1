"""The weekly store: its mail, its labels and its published weeks."""
