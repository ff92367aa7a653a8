"""Text, YAML and JSON as people write them, for the readers of stack files and inventories."""
