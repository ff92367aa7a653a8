"""From a revision and the fleet's state to what each task is wanted to be."""
