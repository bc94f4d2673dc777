"""Recording and replaying put together, over schedules, shards, clusters and guests."""
