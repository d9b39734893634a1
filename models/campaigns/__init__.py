"""Classification of clusters as campaigns, and the kind and profile of each campaign."""
