"""The HTTP client. Importing it is cheap, because requests is loaded by the first request."""
