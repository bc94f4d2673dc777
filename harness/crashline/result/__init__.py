"""What a piece of work found, how results add up, and the verdict that follows."""
