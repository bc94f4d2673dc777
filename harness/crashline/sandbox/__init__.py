"""What recording and replaying share: pools, mounts, side files and finding Valgrind."""
