"""Campaigns on any file system that takes over POSIX calls as a preloaded library."""
