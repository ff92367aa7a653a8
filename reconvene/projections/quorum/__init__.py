"""Clusters whose majority must survive every change."""
