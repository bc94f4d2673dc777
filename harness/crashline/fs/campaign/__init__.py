"""The loop of every campaign, and the campaign of power failures."""
