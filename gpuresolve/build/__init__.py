"""Makes metadata and wheels from source archives, folders and git repositories."""
