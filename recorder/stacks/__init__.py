"""Python stacks, as a trace holds them."""
