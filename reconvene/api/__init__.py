"""The public classes and functions: the loops and deciders, wired to real adapters."""
