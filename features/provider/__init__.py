"""A provider's protobuf records as an alternative input to raw mail."""
