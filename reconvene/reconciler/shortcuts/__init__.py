"""Two notes that spare a command the state of a large fleet: the outline to steer by, and the summary to show.

Each is of one position, and names the time of that event. Its reader goes through the events since, and raises
`UnsureError` at anything that it cannot vouch for. The command then takes the whole state, and leaves a new note.
"""
