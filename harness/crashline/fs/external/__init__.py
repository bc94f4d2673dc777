"""What campaigns share on file systems other than ours, which they use through POSIX calls."""
