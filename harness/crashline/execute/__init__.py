"""Executors: where a job runs. In threads, in a child process, on Dask or in a guest."""
