"""Campaigns on a file system of the kernel, in a guest that a plugin of QEMU records."""
