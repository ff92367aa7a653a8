"""Every stated limit, with its unit."""

KIB = 1024
MIB = 1024 * KIB

# Stack files and inventories
FILE_BYTES = 16 * MIB
NESTING_LEVELS = 50
STORED_LEVELS = 90
"""Of a whole stack or node, however it was made. It leaves room for what files put inside each other."""
YAML_VALUES = 2_000_000
"""Values in one document once its aliases are expanded."""
NODES = 100_000
"""Nodes in one stack, host ranges included."""
STEPS = 1_000
RECIPE_DEPTH = 10
EXPANSIONS = 5_000
"""Items, uses of recipes and steps in one stack, together."""
WINDOW_SECONDS = 366 * 24 * 3600
NAME_BYTES = 200
REVISION_MESSAGE_CHARS = 10_000
SELECTOR_CHARS = 64 * KIB
SELECTOR_TERMS = 1_000

# Content
CONTENT_BYTES = 2048 * MIB
"""All the sources of one stack."""
CLAIM_SECONDS = 3600
"""An upload that shows no life for this long is taken to have died."""

# Trees
TREE_ENTRIES = 100_000
TREE_LEVELS = 100
MANIFEST_BYTES = 32 * MIB
TAR_HEADER_BYTES = 32 * KIB
"""All that describes one entry: its long name, attributes and map of holes."""

# Rendering
RENDERED_BYTES = 16 * MIB
EXPRESSION_OPERATIONS = 2_000_000
"""Look-ups, calls and loop turns in one rendering of one template."""
INCLUDED_TEMPLATES = 100
"""That one Ansible template loads, directly or not."""
SHARING_NODES = 8
"""With fewer nodes in a step, each one's template is rendered whole."""
SECTION_STATEMENTS = 500
"""In all the sections of a template. One that needs more is rendered whole."""
SHARED_CHARS = 4 * KIB
"""A longer section is stored once, for all the texts that have it."""
INLINE_CHARS = 1 * KIB
"""Longer text is stored and sent by hash."""
WORK_BYTES = 96 * KIB
"""One task's actions and environment, not counting text that goes by hash."""
SECRET_BYTES = 64 * KIB
STEP_SECRETS_BYTES = 1 * MIB
"""All that one step reads, as sealed."""

# Attempts
ATTEMPTS_PER_NODE = 64
OUTPUT_TAIL_BYTES = 16 * KIB
LAST_OUTPUT_BYTES = 4 * KIB
"""What is reported of a service's output before it exited, or read of a failed probe's."""
LAST_WORDS_CHARS = 500
"""What an error quotes of that."""
EARLIER_OUTPUT_BYTES = 64 * KIB
"""What a node keeps of a service's earlier runs."""
OUTPUTS_BYTES = 64 * KIB
RESUMES_PER_ATTEMPT = 5
NOTES_PER_ATTEMPT = 10
LAPSES_PER_DEADLINE = 5
"""Of one task on one node. The next counts as a failure."""
REPAIRS_IN_A_ROW = 3
REPAIR_HOLDS_SECONDS = 600.0
"""A repair that lasts this long, or ten checks if that is longer, resets the count of repairs."""
SETTLE_PERIODS = 10
"""A group that keeps changing counts as settled after this many times its `settle`."""

# Ad-hoc commands
EXEC_BYTES = 64 * KIB
EXEC_START_SECONDS = 10.0
OPEN_EXECS = 16

# Request ids
REQUEST_ID_BYTES = 200
REMEMBERED_REQUESTS = 10_000
"""The latest of a fleet, whatever their age and actor."""

# Users and `serve`
TOKEN_DAYS = 90
"""Unless `--expires` says otherwise."""
LONGEST_TOKEN_DAYS = 3_650
FAILED_LOGINS_PER_MINUTE = 60
"""From one address."""
COUNTED_ADDRESSES = 10_000
REQUEST_HEAD_SECONDS = 10
WAITING_CONNECTIONS = 512
"""Those that are open with no request under way."""
STALL_SECONDS = 60
"""For which a client may send none of its body, or take none of its answer."""

# The HTTP API
BODY_BYTES = 1 * MIB
BODY_LEVELS = 2 * NESTING_LEVELS
STACK_BODY_BYTES = 64 * MIB
"""A request that holds a stack, or the hashes of its content."""
PLAN_FILES_BYTES = 32 * MIB
"""The files that a client sends with a plan, for its diffs."""
UPLOAD_BYTES = CONTENT_BYTES + 1 * MIB
UPLOAD_BLOBS = 2_000

# Joining
JOIN_NAME_BYTES = 64
JOIN_REQUEST_BYTES = 1 * KIB
WAITING_JOINS = 256
"""For one invitation."""

# Messages
FACT_ADDRESSES = 64
MESSAGE_BYTES = 8 * MIB
DEFAULT_PACKET_BYTES = 128_000
"""Unless `--max-message` says otherwise."""
SMALLEST_PACKET_BYTES = 2 * KIB
JOINING_BYTES = 32 * MIB
"""Parts that wait for the rest of their messages, in one process."""
REST_SECONDS = 24 * 3600
"""The longest `--heartbeat`."""
CHUNK_BYTES = 128 * KIB
MESSAGES_PER_SECOND = 2_000
"""From one node."""
FETCHES_PER_SECOND = 200
PARCEL_BYTES = 2 * MIB
"""Content that is compressed together."""
PARCEL_SPANS = 64
PIECE_BYTES = 120 * KIB
"""With its topic and signature, a piece of a parcel fits a packet of 128 KiB."""
CHANGES_PER_SECOND = 10
"""Reports from one node that change its trouble, its facts or its incarnation, each of which is logged."""
REJECTIONS_PER_NODE = 50
"""Logged between two of the node's accepted results."""
