"""Runs a workload under the recorder, and writes its trace."""
