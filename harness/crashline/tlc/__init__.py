"""Running TLC on TLA+ models and making sense of what it prints."""
