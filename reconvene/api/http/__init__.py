"""The HTTP API: its routes, its gate and its client."""
