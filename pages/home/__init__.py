"""The Data page: file uploads, the import preview, the demos and the stored datasets."""
