"""The fold of the log, and pure queries over its result. No clocks or I/O."""
