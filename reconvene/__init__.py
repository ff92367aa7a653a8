"""Reconvene: fleet deployments that carry on after any crash."""
