"""Work beyond one machine: shards, their merging, and Dask."""
