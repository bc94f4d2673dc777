"""Profiles a program, and makes a workload of its file operations."""
