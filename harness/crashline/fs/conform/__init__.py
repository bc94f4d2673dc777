"""`crashline fs conform`: the library and tla/Hardened.tla, each held against the other."""
