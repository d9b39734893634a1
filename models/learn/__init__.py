"""The label model, its adaptation to a site, and classification of messages with it."""
