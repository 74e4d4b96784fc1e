"""Runs a workflow from its last checkpoint until it ends or asks."""

import time
from collections import defaultdict
from typing import Any

from agent_framework import (
    AgentResponse,
    AgentResponseUpdate,
    Workflow,
    WorkflowEvent,
    WorkflowRunState,
)

from fanfold.codes import Code, ToolCode
from fanfold.errors import Failure, Invalid, StoreError
from fanfold.logs import log
from fanfold.orchestration.activities import waits
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.python_workflows import conversion
from fanfold.orchestration.python_workflows.checkpoints import Checkpoints
from fanfold.orchestration.python_workflows.metering import metered
from fanfold.orchestration.python_workflows.pickles import Pickles
from fanfold.orchestration.python_workflows.replies import SuperstepReplies
from fanfold.orchestration.python_workflows.workflow import FrameworkWorkflow
from fanfold.orchestration.records import Node, Question
from fanfold.policy.durations import seconds
from fanfold.policy.owner import WorkflowLimits
from fanfold.specialists.authoring import WorkflowError
from fanfold.specialists.turn import Clock
from fanfold.values import digest


async def advance(registered: FrameworkWorkflow, attempt: Attempt) -> Node:
    workflow = registered.build()
    pickles = Pickles(registered.types, registered.signatures(workflow))
    checkpoints = Checkpoints(attempt.context, workflow, pickles)
    await checkpoints.restore()
    if waiting := waits.waiting(attempt):
        attempt.node = attempt.node.but(started=waiting.started)

    responses, questions = await _questions(attempt, checkpoints)
    saved = checkpoints.saved
    if not saved or saved.checkpoint.messages or responses:
        await attempt.take_key()
        # Marking the node as running would withdraw the questions that are still open.
        if not questions:
            attempt.start(workflow=workflow.name)
        async with attempt.supervision.running_app_code():
            replies = SuperstepReplies(attempt.context, pickles)
            await _run(attempt, workflow, checkpoints, replies, responses, registered.timeout)
        if workflow.status is WorkflowRunState.IDLE:
            return _completed(attempt, checkpoints.outputs)
        responses, questions = await _questions(attempt, checkpoints)
    elif not questions:
        return _completed(attempt, checkpoints.outputs)

    # An answer came while the workflow ran. Without a deadline, the node runs again at once.
    due = None if responses else time.time() + seconds(WorkflowLimits().max_wait)
    if waiting and waiting.due and not responses and questions == list(waiting.questions):
        due = waiting.due
        if time.time() >= due:
            raise waits.unanswered()
    return attempt.node.but(state="waiting", due=due, questions=tuple(questions))


def _completed(attempt: Attempt, outputs: list[Any]) -> Node:
    if not outputs:
        raise Failure(Code.NO_OUTPUT, "the workflow ended without yielding an output")
    return attempt.completed(outputs[0] if len(outputs) == 1 else outputs)


async def _questions(
    attempt: Attempt, checkpoints: Checkpoints
) -> tuple[dict[str, Any], list[Question]]:
    """The responses that the checkpoint's requests have got, and the questions still open."""
    responses: dict[str, Any] = {}
    questions: list[Question] = []
    if not (saved := checkpoints.saved):
        return responses, questions
    answers = (await attempt.context.latest()).answers
    for name, event in saved.checkpoint.pending_request_info_events.items():
        request_id, refusal = saved.request_ids[name], ""
        while request_id in answers:
            try:
                answer = await attempt.context.document(answers[request_id].document)
                responses[name] = conversion.response_of(event, answer)
                break
            except Invalid as invalid:
                request_id = digest(request_id)[:16]
                refusal = f"\n\nThe last answer was refused: {invalid}"
        else:
            try:
                prompt, schema = conversion.question_of(event)
            except ValueError as error:
                message = f"{event.source_executor_id!r} asks what cannot be put as JSON: {error}"
                raise Failure(Code.QUESTION_INVALID, message) from None
            questions.append(Question(request_id, str(attempt.node.id), prompt + refusal, schema))
    return responses, questions


async def _run(
    attempt: Attempt,
    workflow: Workflow,
    checkpoints: Checkpoints,
    replies: SuperstepReplies,
    responses: dict[str, Any],
    timeout: float,
) -> None:
    how: dict[str, Any]
    if saved := checkpoints.saved:
        how = {"checkpoint_id": saved.checkpoint.checkpoint_id, "responses": responses or None}
    else:
        input = await attempt.context.value("input")
        how = {"message": conversion.message_of(input, workflow.input_types)}
    journal, clock = _Journal(checkpoints, replies), Clock(timeout)
    try:
        with attempt.told_to_tools():
            events = workflow.run(stream=True, checkpoint_storage=checkpoints, **how)
            # Closing the events cancels the executors that are still at work.
            async with clock, metered(attempt, clock, replies), events:
                async for event in events:
                    journal.note(event)
    except (Failure, StoreError):
        raise
    except Exception as error:
        if clock.expired():
            message = f"the workflow neither ended nor asked within {timeout:g} s"
            raise Failure(Code.TASK_TIMEOUT, message) from None
        log.error("workflow_raised", exc_info=error)
        own = isinstance(error, WorkflowError) and ToolCode(error.error_code)
        who = f"The executor {journal.failed!r}" if journal.failed else "The workflow"
        failure = Failure(own or Code.EXECUTOR_FAILED, f"{who} failed. Its error is in the logs.")
        raise (failure if own else failure.due_to(error)) from None
    if workflow.status is not WorkflowRunState.IDLE and checkpoints.unsaved:
        raise checkpoints.unsaved


class _Journal:
    """Collects a workflow's outputs. A superstep's events all come before its checkpoint."""

    def __init__(self, checkpoints: Checkpoints, replies: SuperstepReplies) -> None:
        self._checkpoints = checkpoints
        self._replies = replies
        self._updates: dict[str | None, list[AgentResponseUpdate]] = defaultdict(list)
        self.failed: str | None = None

    def note(self, event: WorkflowEvent[Any]) -> None:
        if stop := self._checkpoints.stop:
            raise stop
        executor = event.executor_id
        match event.type:
            case "output" if isinstance(event.data, AgentResponseUpdate):
                self._updates[executor].append(event.data)
            case "output":
                self._output(event.data)
            case "executor_invoked":
                log.info("executor_started", executor=executor)
            case "executor_completed" if updates := self._updates.pop(executor, None):
                # An agent that stops to ask for approval has said nothing yet.
                if text := AgentResponse.from_updates(updates).text:
                    self._output(text)
            case "executor_failed":
                self.failed = executor
            case "superstep_started":
                self._checkpoints.begin_superstep()
            case "superstep_completed":
                self._replies.forget()

    def _output(self, value: Any) -> None:
        try:
            self._checkpoints.outputs.append(conversion.plain(value))
        except ValueError as error:
            raise Failure(Code.RESULT_INVALID, f"an output cannot be kept: {error}") from None
