"""Each command: its options, and what it does. Slow imports wait until a command runs."""
