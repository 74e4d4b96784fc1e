"""Why a pull request was not reviewed, in words for a reader who does not know the codes."""

_REASONS = {
    "github_not_found": "It does not exist, or the GitHub token cannot see it.",
    "github_unauthorized": "GitHub did not accept the token, which may have expired.",
    "github_forbidden": "The GitHub token lacks the permission to read it.",
    "github_rate_limited": "GitHub's rate limit was used up.",
    "github_unavailable": "GitHub had a server error, or could not be reached.",
    "github_refused": "GitHub refused the request, or pointed to another host.",
    "subagent_timeout": "The review ran out of time.",
    "workflow_task_timeout": "The review ran out of time.",
    "workflow_subagent_execution_failed": "The model's provider answered with an error.",
    "subagent_input_too_long": "It is too long for the model to read.",
    "subagent_output_truncated": "The model's answer was cut off.",
    "subagent_output_empty": "The model gave no answer.",
    "subagent_output_invalid": "The model's answer was not a review in the form asked for.",
    "subagent_refused": "The model refused to review it.",
    "subagent_content_filtered": "The provider's content filter stopped the review.",
    "subagent_tool_failed": "Looking it up on GitHub failed.",
    "subagent_tool_loop_exhausted": "The model kept looking it up, and never answered.",
    "skipped": "The plan left it out.",
    "not_reviewed": "The plan left it out, or its review failed. The run's status says which.",
}


def reason_for(code: str) -> str:
    return _REASONS.get(code, "The review failed. The run's log has the cause.")
