"""`crashline fs conform`: the library and tla/protocols/Hardened.tla, each held against the other."""
