"""The language of workloads, and the reference model of what their calls do."""
