"""`bulksift serve`: classification at delivery time, over SpamAssassin's spamd protocol."""
