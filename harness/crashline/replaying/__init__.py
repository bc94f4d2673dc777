"""Puts a trace's crash states to the oracle, and turns failures into findings."""
