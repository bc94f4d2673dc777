"""Where a campaign's workloads come from."""
