"""Templates with `syntax: ansible`."""
