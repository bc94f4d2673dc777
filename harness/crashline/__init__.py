"""Crash-consistency testing for unmodified persistent-memory programs."""
