"""`crashline conform`: holds recorded runs to a TLA+ specification."""
