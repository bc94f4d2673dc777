"""Plumbing that knows nothing of crashes: errors, files, processes and the terminal."""
