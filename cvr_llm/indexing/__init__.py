"""The incremental indexer: hash files, find missing results, compute and store them."""
