"""The state and its verdicts, as people and programs read them."""
