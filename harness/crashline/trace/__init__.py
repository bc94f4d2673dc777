"""Reading a trace, and naming the source lines of its events."""
