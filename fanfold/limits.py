"""Every fixed limit. docs/limits.md lists those that an ordinary job can meet."""

MB = 1024 * 1024

# Plans.

PLAN_TASKS = 2_000
PLAN_BYTES = 8 * MB
DURABLE_GRAPH_BYTES = 900_000
"""A plan's tasks and dependencies, without their texts. A task hub's messages hold 1 MB."""
CHAIN = 50
"""Maps in a row, each over the result of the one before."""
SCHEMA_BYTES = 64 * 1024
PLAN_SCHEMA_BYTES = 256 * 1024
"""The different schemas of one plan, together."""
PLAN_PATTERNS = 32
"""Distinct regular expressions in those schemas. Each can take 0.1 s to compile."""
PLAN_PROBLEMS = 50
"""Problems reported for one plan. Each suggestion takes time to find, and nobody reads more."""
PLAN_QUERIES = 32
SQL_CHARACTERS = 64 * 1024
QUERY_CHECK_SECONDS = 15
"""The time to read a query's SQL when its plan is checked."""
RESOLVED_BYTES = 128 * MB
"""A task's text or a tool's arguments, once its references are filled in."""
ATTEMPT_SECONDS = 600
"""The longest timeout that a plan or a workflow tool may set, and a workflow tool's default."""
SCHEDULE_SECONDS = 3_600
"""The timeouts and delays of all of a node's attempts, together."""
COST = 10**9
"""The largest `max_cost`, in dollars."""

# Data.

INPUT_BYTES = 128 * MB
RESULT_BYTES = 16 * MB
TABLE_BYTES = INPUT_BYTES
"""The result of a split or a query."""
TABLE_COLUMNS = 16_384
"""The columns of a table that is read or written. A sheet in Excel has as many."""
ANSWER_BYTES = 1 * MB
"""A person's answer to a request."""
DEPTH = 64
"""The nesting of any JSON or YAML value."""
YAML_BYTES = 8 * MB
"""A YAML file, which takes far longer to read than JSON. Its aliases may expand to twice this."""
FOLDER_FILES = 200_000
"""Files and folders under an input's folder, other than hidden and ignored ones."""
UNPACKED_BYTES = 512 * MB
"""The parts of an XLSX file, which is a zip archive."""
SHEET_CELLS = 20_000_000
"""A sheet's rows times its columns, blank cells included."""
IMAGES = 50
"""In one call. So many of the largest size fit a request of Anthropic's."""
IMAGE_PIXELS = 1568
"""An image's longer side. Providers scale a larger one down, or bill for what they cannot use."""
SANDBOX_BYTES = 1024 * MB
"""The memory of the process that runs a query, or reads a PDF, XLSX or Parquet file."""
SANDBOX_SECONDS = 60
OPEN_QUERIES = 2
"""Queries and splits that a process runs at once."""
READERS = 2
"""PDF, XLSX and Parquet uploads that a server reads at once."""
APP_FILE_BYTES = 1 * MB
"""An agent file, a `SKILL.md`, or a file of configuration or settings."""
SKILL_FILE_BYTES = 1 * MB
"""A file that a skill lets a model read."""

# Models.

MODEL_ROUNDS = 40
"""Replies from the model in one turn."""
REPLY_TOKENS = 128_000
"""What a budget sets aside for a reply that has no cap. Few models can write more."""
SCHEMA_REPAIRS = 2
"""Times that a reply which misses its schema goes back to the model."""
OUTAGE_TRIES = 5
"""Tries of one request that meets 5xx replies or connection errors while its provider is up."""
OUTAGE_SECONDS = 180
"""How long a run waits for a provider that is down before it is suspended."""
PROBE_SECONDS = 30
"""How long the request that tests whether a provider is up may take."""
FLEX_SECONDS = 900
"""How long a request on the flex tier may take, and how long it may wait for room there."""
FLEX_FULL_SECONDS = 60
"""How long that tier may turn every request away before an economy run pays the ordinary price."""
BATCH_SECONDS = 25 * 3_600
"""How long a batch may be out before it is cancelled. Providers promise a day."""
BATCH_LOST_SECONDS = 48 * 3_600
"""How long a run waits for a batch that the provider does not end, before it is suspended."""
BATCH_LANDING_SECONDS = 15
"""How long a batch whose sender died may take to show up, before it is sent again."""
NODES = 1_000_000
"""The highest `max_nodes`."""
VOTES = 15
ROUNDS = 50
"""Of a review, or of a loop."""
LABELS = 1_000
"""In an enum that a reference gives. OpenAI enforces no more."""
TUNED_ROWS = 100_000
"""The largest sample that `tune` takes."""
PACK = 200
"""Items in one request."""
LIKE_FAILURES = 20
"""Attempts of one specialist that may fail in a row in the same unexplained way."""
THROTTLED_SECONDS = 90
"""How long a model may answer nothing but 429 before the run is suspended."""
THROTTLED_TRIES = 100
"""Tries of one request that keeps meeting 429 while other requests get through."""
RETRY_AFTER_SECONDS = 300
"""The longest Retry-After that is waited out."""
DEFER_SECONDS = 60
"""How long a worker's activity waits for a rate limit before it hands its node back."""
OPEN_REQUESTS = 512
"""Requests to one model that a process has in flight, unless `max_concurrency` says otherwise."""
REUSE_SECONDS = 30 * 86_400
"""How long a model's reply is reused after it was bought."""
RERUN_SECONDS = 30 * 86_400
"""How long a job that was left unfinished keeps its idempotency keys for a rerun."""
LENDING_SECONDS = 86_400
"""How long such a job's replies serve a rerun that has reuse off."""

# Tools.

TOOL_FAILURES = 3
"""Rounds in which one tool may fail, or the model may repeat one mistaken call."""
OPEN_TOOL_CALLS = 512
"""Workflow tools that a process runs at once."""
CRASHES = 3
"""Times that a process may die in one node's tool. For the last of them, the tool runs alone."""
CRASHING_NODES = 3
"""Nodes that may fail that way before their run is suspended."""
MCP_CONNECT_SECONDS = 60
FRAMEWORK_SECONDS = 600
"""An agent-framework workflow must end or ask within this long of its start or an answer."""

# Chats, triggers and servers.

ACTIVE_RUNS = 10
"""Runs that one session may have active at once."""
PROMPT_BYTES = 1 * MB
HISTORY_MESSAGES = 200
"""A model is given at most this many of a chat's latest messages."""
SHOWN_BYTES = 24_000
"""How much of a run's results a coordinator's model is shown."""
MESSAGE_BYTES = 32 * MB
"""The largest message on an embedded queue."""
BUSY_RUNS = 64
"""A queue's consumer takes no more messages while this many of their runs are at work."""
TRIGGER_TRIES = 5
"""Tries of one message or one tick of a timer, before it is set aside."""
NOTIFICATION_TRIES = 8
MCP_WAIT_SECONDS = 45
"""The longest that one MCP call waits. Most clients give up after 60."""
MCP_RESULT_BYTES = 256 * 1024
"""A workflow's result, as it is handed to a model."""
MCP_ROW_BYTES = 400
"""What stands beside each answer in it, to show which row was asked about."""
BODY_BYTES = INPUT_BYTES + PLAN_BYTES
"""An HTTP request that may carry an input. Any other takes a megabyte or two."""
REQUESTS_PER_SECOND = 200
"""The sustained rate for each auth mode. GETs and the admin's requests do not count."""
REQUEST_BURST = 2_000
SHORTEST_KEY = 8
STOP_SECONDS = 10
"""How long the turns in flight may go on once a server is told to stop."""
