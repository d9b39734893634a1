"""Tables of columns, grouping, hashing, the codec and the errors."""
