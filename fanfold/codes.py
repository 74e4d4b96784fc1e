"""Every failure's code, with what it allows, why it happens and what to do about it.

The CLI, the page and the manual's table all read this. Stores and callers hold the codes, so
none may be renamed.
"""

from enum import StrEnum
from string import Template
from typing import Literal, NewType, Self

Severity = Literal["transient", "terminal", "blocking", "fatal", "suspend"]
"""What a failure allows.

transient: `execution.retry` may try again, and `continue_on_error` may pass over it.
terminal:  only `continue_on_error` applies.
blocking:  what depends on the node does not run; the run fails once all the rest has ended.
fatal:     the run fails whatever the plan says.
suspend:   the node is not at fault; the run stops until it is resumed.
"""

ToolCode = NewType("ToolCode", str)
"""A code that a user's tool chose for its own failure."""


class Code(StrEnum):
    severity: Severity
    label: str
    """How a count of such failures reads, as in "3 timed out"."""
    cause: str
    remedy: str
    """`$resume` stands for what the reader does to go on, which depends on the front."""

    def __new__(cls, code: str, severity: Severity, label: str, cause: str, remedy: str) -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.severity, member.label, member.cause, member.remedy = severity, label, cause, remedy
        return member

    # A model or its provider.
    AGENT_TIMEOUT = (
        "subagent_timeout",
        "transient",
        "timed out",
        "The agent's `timeout` passed.",
        "Raise the agent's timeout, then $resume.",
    )
    PROVIDER_FAILED = (
        "workflow_subagent_execution_failed",
        "terminal",
        "failed at the provider",
        "The provider gave another error for this request. A 5xx counts as transient.",
        "After a 5xx, $resume. After a 4xx, first fix what the provider names.",
    )
    PROVIDER_DOWN = (
        "provider_unavailable",
        "suspend",
        "waiting for the provider",
        "The provider has been down for three minutes.",
        "$Resume when the provider is back.",
    )
    KEEPS_FAILING = (
        "subagent_keeps_failing",
        "suspend",
        "held back",
        "A specialist met the same provider error, or timed out, many times in a row.",
        "Fix the cause that fanfold logs shows, then $resume.",
    )
    QUOTA_EXHAUSTED = (
        "provider_quota_exhausted",
        "suspend",
        "out of quota",
        "The provider's credit or quota is spent.",
        "Add credit or raise the quota, then $resume.",
    )
    BATCH_REFUSED = (
        "provider_batch_refused",
        "suspend",
        "refused as a batch",
        "The provider did not take a map's batch.",
        "Fix the cause that fanfold logs shows, then $resume. Or pay the full price: --no-economy.",
    )
    THROTTLED = (
        "provider_throttled",
        "suspend",
        "throttled",
        "The provider keeps refusing requests for their rate.",
        "$Resume later, or raise the provider's rate limit.",
    )
    MISCONFIGURED = (
        "provider_misconfigured",
        "fatal",
        "with a wrong key, URL or model",
        "The provider refused the key or the model's name, or has never answered.",
        "Correct the key, the URL or the model's name, then $resume.",
    )
    NOT_CONFIGURED = (
        "provider_not_configured",
        "suspend",
        "without a model",
        "The process that ran the node has no provider.",
        "Set the provider's variables, then $resume.",
    )
    AGENT_UNAVAILABLE = (
        "subagent_unavailable",
        "suspend",
        "without a setting",
        "The process that ran the node lacks something else that the agent needs.",
        "Run fanfold check there, supply what it lists, then $resume.",
    )
    IDENTITY_FAILED = (
        "azure_identity_failed",
        "suspend",
        "not signed in",
        "No Azure token could be had.",
        "Run az login, or assign a managed identity.",
    )
    INPUT_TOO_LONG = (
        "subagent_input_too_long",
        "terminal",
        "too long",
        "The task does not fit the model's window. A reduce splits its chunk instead.",
        "Send less, or use a model with a larger window.",
    )
    OUTPUT_TRUNCATED = (
        "subagent_output_truncated",
        "terminal",
        "cut off",
        "The reply was cut off. If the prompt left it no room, a reduce splits its chunk instead.",
        "Ask for less, or raise max_output_tokens.",
    )
    OUTPUT_EMPTY = (
        "subagent_output_empty",
        "terminal",
        "empty",
        "The model said nothing, or only thought.",
        "$Resume.",
    )
    OUTPUT_INVALID = (
        "subagent_output_invalid",
        "terminal",
        "off schema",
        "The reply missed its schema, even after repairs.",
        "Simplify the schema, or use a stronger model.",
    )
    NO_MAJORITY = (
        "subagent_no_majority",
        "terminal",
        "had no majority",
        "No answer could win most of the task's `votes`.",
        "Read the votes in the node's transcript, and make the labels clearer.",
    )
    REVIEW_FAILED = (
        "subagent_review_failed",
        "terminal",
        "did not pass review",
        "The reviewer refused the answer in each of `max_rounds`.",
        "Read the feedback in the node's log, and change the instructions of one of the two.",
    )
    REFUSED = (
        "subagent_refused",
        "terminal",
        "refused",
        "The model refused the task.",
        "Reword the task or the instructions.",
    )
    CONTENT_FILTERED = (
        "subagent_content_filtered",
        "terminal",
        "filtered",
        "The provider's content filter stopped the call.",
        "Reword the task, or review the provider's filter.",
    )

    # A specialist's tools.
    TOOL_FAILED = (
        "subagent_tool_failed",
        "terminal",
        "with a failed tool",
        "A tool raised, or every call that the model made was mistaken.",
        "Fix the tool, then $resume.",
    )
    TOOL_LOOP_EXHAUSTED = (
        "subagent_tool_loop_exhausted",
        "terminal",
        "looping",
        "The model was still calling tools at its last allowed reply.",
        "Narrow the task, or give it a better tool.",
    )
    TOOL_NOT_GRANTED = (
        "subagent_tool_not_granted",
        "terminal",
        "without a tool",
        "An agent without tools called one. One with tools is told so, and carries on.",
        "Grant the tool, or reword the instructions.",
    )
    TOOL_NEEDS_APPROVAL = (
        "subagent_tool_needs_approval",
        "terminal",
        "unapproved",
        "The tool has `approval_mode` `always_require`, and is never run.",
        "Use an approval task in the plan instead.",
    )
    MCP_UNAVAILABLE = (
        "mcp_server_unavailable",
        "transient",
        "without an MCP server",
        "The server did not start or answer. The next call connects again.",
        "Start or fix the server, then $resume.",
    )

    # A task of a plan.
    TASK_TIMEOUT = (
        "workflow_task_timeout",
        "transient",
        "timed out",
        "The task's, tool's or workflow's timeout passed. A synchronous tool's thread runs on.",
        "$Resume, or raise the task's or the tool's timeout.",
    )
    TASK_RAISED = (
        "workflow_task_execution_unknown",
        "terminal",
        "raised",
        "A workflow tool raised.",
        "Fix the tool, then $resume.",
    )
    PROCESS_KILLED = (
        "workflow_process_killed",
        "terminal",
        "killed the process",
        "The process died three times in this node's tool, the last time with no other running.",
        "Look for a native crash, an exit or a lack of memory in the tool. Fix it, then $resume.",
    )
    KEEPS_CRASHING = (
        "workflow_keeps_crashing",
        "suspend",
        "held back",
        "Several of the run's nodes have killed the process.",
        "Fix the tool that fanfold logs names, then $resume.",
    )
    TOOL_RESULT_NOT_JSON = (
        "workflow_task_handler_contract",
        "fatal",
        "not JSON",
        "A workflow tool returned something other than JSON data, Pydantic models or dataclasses.",
        "Have the tool return JSON data, without NaN, then $resume.",
    )
    ARGUMENTS_INVALID = (
        "workflow_task_arguments_invalid",
        "terminal",
        "with bad arguments",
        "The arguments do not fit a workflow tool's model.",
        "Correct the input or the plan.",
    )
    NOT_GRANTED = (
        "workflow_task_authorization",
        "fatal",
        "no longer granted",
        "The owner has lost the grant since the run began.",
        "Restore the grant, then $resume.",
    )
    TASK_TOO_LARGE = (
        "workflow_task_too_large",
        "terminal",
        "too large",
        "A task's text or arguments pass their limit once filled in.",
        "Use for_each or reduce in place of one reference.",
    )
    RESULT_TOO_LARGE = (
        "workflow_result_too_large",
        "terminal",
        "too large",
        "A result is over its size limit.",
        "Return less, such as the name of a file, then $resume.",
    )
    RESULT_TOO_DEEP = (
        "workflow_result_too_deep",
        "terminal",
        "nested too deeply",
        "A result is nested past the limit.",
        "Return a flatter value, then $resume.",
    )
    RESULT_INVALID = (
        "workflow_result_invalid",
        "terminal",
        "not JSON",
        "A result has no JSON form.",
        "Return JSON data, then $resume.",
    )
    REFERENCE_UNRESOLVED = (
        "workflow_reference_unresolved",
        "terminal",
        "unresolved",
        "A reference names a field that the value lacks. Only a `response_schema` gives `data`.",
        "Correct the plan, and start a new run.",
    )
    NOT_AN_ARRAY = (
        "workflow_iteration_not_array",
        "terminal",
        "not an array",
        "`for_each` or `reduce` got something other than an array.",
        "Correct the plan, and start a new run.",
    )
    LABELS_INVALID = (
        "workflow_labels_invalid",
        "terminal",
        "had no usable labels",
        "An `enum`'s reference gave no labels, too many, or something else.",
        "Correct the list, or bound it in the schema that makes it, and start a new run.",
    )
    NOT_COMPARABLE = (
        "workflow_condition_not_comparable",
        "terminal",
        "not comparable",
        "A `when` with an order met a value that is no plain number or ISO date.",
        "Fix the value or use a query, and start a new run.",
    )
    SPLIT_FAILED = (
        "workflow_split_failed",
        "terminal",
        "not split",
        "A split got something other than text, or would overwrite a field.",
        "Correct the plan, and start a new run.",
    )
    QUERY_FAILED = (
        "workflow_query_failed",
        "terminal",
        "failed in SQL",
        "A query's SQL does not fit its tables, or one of their values.",
        "Correct the SQL, and start a new run.",
    )
    QUERY_TOO_LARGE = (
        "workflow_query_too_large",
        "terminal",
        "too large",
        "A query passed its limit of memory, time or result.",
        "Have the query select or join less, and start a new run.",
    )
    REDUCE_TOO_LARGE = (
        "workflow_reduce_too_large",
        "terminal",
        "too long",
        "One item does not fit the reducer's window, or its answers do not shrink.",
        "Shorten the items, or use a larger window.",
    )
    FILE_UNREADABLE = (
        "file_unreadable",
        "terminal",
        "could not be read",
        "A file in the input's folder is damaged, locked, not UTF-8, or of an unknown kind.",
        "Fix the file, and give it to a new run.",
    )
    FILE_NOT_SENT = (
        "file_not_sent",
        "terminal",
        "could not be sent",
        "`files` named something other than an image or a PDF of the input, or too many pages.",
        "Correct the plan or the file, and start a new run.",
    )
    UPSTREAM_FAILED = (
        "workflow_upstream_failed",
        "terminal",
        "failed upstream",
        "The same item failed in the map before.",
        "Fix the earlier map's failure, then $resume.",
    )
    DEPENDENCY_FAILED = (
        "workflow_dependency_failed",
        "terminal",
        "needed a task that failed",
        "A reference leads into the result of a task whose failure was tolerated.",
        "Fix that task's failure, then $resume.",
    )
    ALL_ITEMS_FAILED = (
        "workflow_all_items_failed",
        "fatal",
        "with every item failed",
        "Every item of a map failed.",
        "Fix the items' own failures, then $resume.",
    )
    MIN_SUCCESS_MISSED = (
        "workflow_min_success_missed",
        "fatal",
        "below min_success",
        "Too many of a map's items failed.",
        "Fix the items' own failures, then $resume.",
    )
    APPROVAL_REFUSED = (
        "workflow_approval_refused",
        "blocking",
        "not approved",
        "The answer was no.",
        "$Resume to ask again.",
    )
    APPROVAL_TIMEOUT = (
        "workflow_approval_timeout",
        "blocking",
        "unanswered",
        "No answer came in time. A workflow written in Python waits for a day.",
        "$Resume to ask again.",
    )

    # A whole run.
    TOO_MANY_NODES = (
        "workflow_node_limit_exceeded",
        "fatal",
        "over max_nodes",
        "A map would pass `max_nodes`.",
        "Raise workflows.max_nodes, and max_tokens with it, then $resume.",
    )
    OUT_OF_TOKENS = (
        "workflow_token_limit_exceeded",
        "suspend",
        "out of tokens",
        "What is left of `max_tokens` does not cover the next request.",
        "$Resume with a higher --max-tokens.",
    )
    OUT_OF_MONEY = (
        "workflow_cost_limit_exceeded",
        "suspend",
        "out of money",
        "What is left of `max_cost` does not cover the next request.",
        "$Resume with a higher --max-cost.",
    )
    PRICE_UNKNOWN = (
        "workflow_price_unknown",
        "suspend",
        "had no price",
        "The run has a `max_cost`, and a model's price is unknown.",
        "Give the model's input_price and output_price, then $resume.",
    )
    TRIAL_WOULD_ACT = (
        "workflow_trial_would_act",
        "suspend",
        "held back",
        "In a trial, a tool was about to be called that is not declared read-only.",
        "If it changes nothing, give it read_only=True or MCP's readOnlyHint, then $resume.",
    )
    INTERRUPTED = (
        "workflow_interrupted",
        "suspend",
        "interrupted",
        "Ctrl-C or SIGTERM stopped the run.",
        "$Resume.",
    )
    ENGINE_FAILED = (
        "workflow_engine_failed",
        "suspend",
        "stopped by the engine",
        "The store failed, as on a full disk, or the engine did.",
        "Do what the message says, then $resume.",
    )

    # A workflow written in Python.
    EXECUTOR_FAILED = (
        "workflow_executor_failed",
        "terminal",
        "raised",
        "An executor raised. It can choose its own code with `WorkflowTerminalError`.",
        "Fix the workflow's code, then $resume.",
    )
    CHECKPOINT_FAILED = (
        "workflow_checkpoint_failed",
        "terminal",
        "not saved",
        "The workflow's state cannot be pickled, or has a class that a checkpoint may not hold.",
        "Fix the workflow's code, then $resume.",
    )
    QUESTION_INVALID = (
        "workflow_request_invalid",
        "terminal",
        "with a bad request",
        "A request, or its response type, has no JSON form.",
        "Fix the workflow's code, then $resume.",
    )
    NO_OUTPUT = (
        "workflow_no_output",
        "terminal",
        "without output",
        "The workflow ended without yielding.",
        "Fix the workflow's code, then $resume.",
    )
    WORKFLOW_CHANGED = (
        "workflow_changed",
        "terminal",
        "changed",
        "The workflow's graph, or a class that its checkpoint names, has changed.",
        "Restore the workflow's graph, or start a new run.",
    )

    # A chat, a trigger or a call, outside any run.
    PLAN_REFUSED = (
        "workflow_plan_refused",
        "terminal",
        "without a valid plan",
        "The coordinator's plans kept failing their check. Its `tool_call` log entries say how.",
        "Grant what is missing, or put an example plan in its instructions.",
    )
    NO_RUN_STARTED = (
        "trigger_started_no_run",
        "terminal",
        "without a run",
        "The agent ended a trigger's turn without starting a run.",
        "Tell it to start one, then resend the message.",
    )
    INPUT_REFUSED = (
        "trigger_input_refused",
        "terminal",
        "refused",
        "The saved plan that a trigger names does not take the event as its input.",
        "Send a corrected message, or change the plan and resend this one.",
    )
    TRIGGER_INTERRUPTED = (
        "trigger_interrupted",
        "terminal",
        "interrupted",
        "The server stopped again and again in one message's turn.",
        "Find what stops it, then resend the message.",
    )
    TRIGGER_FAILED = (
        "trigger_failed",
        "terminal",
        "failed",
        "A trigger's turn failed in another way.",
        "Look in the server's log.",
    )
    WEBHOOK_FAILED = (
        "webhook_failed",
        "transient",
        "not told",
        "`FANFOLD_WEBHOOK_URL` gave no 2xx.",
        "Check the address.",
    )
    CALL_NOT_ALLOWED = (
        "not_allowed",
        "terminal",
        "not allowed",
        "The MCP tool's agent asks for the admin's key or an Entra identity.",
        "Call with that, or change the agent's http_auth.",
    )
    ANSWER_NOT_ALLOWED = (
        "respond_not_allowed",
        "terminal",
        "not allowed",
        "The workflow lets no model answer.",
        "Use fanfold respond, or set mcp: {respond: true}.",
    )
    INTERNAL_ERROR = (
        "internal_error",
        "terminal",
        "failed",
        "An MCP call failed in another way.",
        "Look in the server's log.",
    )


PLAN_AT_FAULT = (
    Code.REFERENCE_UNRESOLVED,
    Code.NOT_AN_ARRAY,
    Code.LABELS_INVALID,
    Code.NOT_COMPARABLE,
    Code.SPLIT_FAILED,
    Code.QUERY_FAILED,
    Code.QUERY_TOO_LARGE,
)
"""A run keeps its plan, so resuming it cannot fix these."""

UNQUOTABLE = (Code.CONTENT_FILTERED, Code.REFUSED)
"""An item that failed so is never quoted to a model, whose own call would then fail too."""

CODES: dict[str, Code] = {code: code for code in Code}


def label_of(code: str) -> str:
    return CODES[code].label if code in CODES else code


def remedy_for(code: str, resume: str = "resume") -> str:
    own = "This code is a tool's own. Fix what it reports, then $resume."
    remedy = Template(CODES[code].remedy if code in CODES else own)
    return remedy.substitute(resume=resume, Resume=resume.capitalize())
