"""One reader for each input format. Each returns tables whose columns have no role yet."""
