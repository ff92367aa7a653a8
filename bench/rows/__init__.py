"""The benchmarks. Each is an async generator of figures, whose arguments default to the published size."""
