"""What is particular to libsimurghfs: preloading it, checking a volume, and pulling the plug."""
