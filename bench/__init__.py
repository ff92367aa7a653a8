"""Reconvene's benchmarks. `python -m bench --help` lists them, and docs/performance.md explains them."""
