"""libsimurghfs, the file system under test, seen from Python. The core never imports this."""
