"""`crashline fs conform`: compares the library with tla/protocols/Hardened.tla, both ways."""
