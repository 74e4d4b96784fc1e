"""Finds the question that an answer is for, or says what happened before the answer came."""

import time

from fanfold.errors import Conflict, NotFound, suggest
from fanfold.orchestration.progress import open_questions, read_progress, shown
from fanfold.orchestration.records import Answer, Question, Run
from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.policy.approvals import approves, refuses
from fanfold.wording import listed

NOT_TAKEN = "this answer was not taken"
_STATES = {
    "pending": "has not run yet",
    "running": "is running",
    "waiting": "is waiting",
    "completed": "has run",
    "failed": "has failed",
    "skipped": "was skipped",
    "stopped": "has run in part",
}


async def open_question(store: Store, run: Run, request_id: str) -> Question:
    if answer := run.answers.get(request_id):
        outcome = await _outcome(store, run, answer)
        raise Conflict(f"{NOT_TAKEN}, because the request has already been answered: {outcome}")
    nodes = await store.nodes.tasks(run.id)
    questions = {each.request_id: each for each in open_questions(run, nodes)}
    if question := questions.get(request_id):
        return question
    for node in nodes:
        is_overdue = node.due and node.due <= time.time()
        if is_overdue and any(each.request_id == request_id for each in node.questions):
            ran_out = f"the time to answer {node.task!r} has run out"
            raise Conflict(f"{NOT_TAKEN}, because {ran_out}; nothing that waits for it has run")
    if not run.active:
        raise Conflict(f"{NOT_TAKEN}, because {run.id} is {run.status}, and waits for no answer")
    unknown = f"the run has no pending request {request_id[:100]!r}"
    raise NotFound(f"{NOT_TAKEN}, because {unknown}; {suggest(request_id, questions)}")


async def _outcome(store: Store, run: Run, answer: Answer) -> str:
    """What the answer that counts has said, and what came of it."""
    tasks = {task.vertex.id: task for task in await read_progress(store, run)}
    if tasks[answer.task].vertex.type != "approval":
        return f"{answer.task!r} went on with the earlier answer"
    given = await read_document(store.documents, run.id, answer.document)
    if refuses(given):
        return f"{answer.task!r} was refused"
    released = [
        f"{task.vertex.id!r} {_STATES[task.state]}"
        for task in shown(list(tasks.values()))
        if answer.task in task.vertex.inputs
    ]
    said = f"{answer.task!r} was {'approved' if approves(given) else 'answered'}"
    said += f", and {listed(released)}" if released else ""
    return f"{said}; cancel the run to stop what is left" if run.active else said
