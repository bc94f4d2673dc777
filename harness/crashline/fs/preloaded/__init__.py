"""Campaigns on a user's own file system, which a library preloads."""
