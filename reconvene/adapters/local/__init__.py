"""A trial fleet on one's own machine."""
