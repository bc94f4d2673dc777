"""`crashline fs test --crash process`: processes that die or stall while others carry on."""
