"""The Flask side: access control, downloads, job status and the background callback manager."""
