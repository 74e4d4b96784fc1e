"""Scripts for a coordinator's model."""

from fanfold.testing import Call
from tests.support import ask, call, plan

ONE = plan(ask("a", "hello"))
MAP = plan(
    ask("review", "item ${item.n}", for_each="${input.rows}"),
    ask("digest", "merge ${items}", "writer", reduce="${review.result}"),
)
ECHO = plan(call("a", "echo"))
DELIVER = plan(call("deliver", "publish", {"got": "${input}"}))

QUEUE = """
    trigger:
      type: queue_trigger
      args: {queue_name: jobs, connection: JOBS}
"""


def coordinates(request):
    return "You coordinate" in request.instructions


def is_notification(request):
    return request.prompt.startswith("<workflow-notification>")


def notified_id(request):
    return request.prompt.split("<workflow-id>")[1].split("<")[0]


def planner(tasks, specialist=lambda request: f"re: {request.prompt}"):
    """Starts `tasks` for any prompt, reads the status when notified, and repeats what tools say."""

    def script(request):
        if not coordinates(request):
            return specialist(request)
        if request.tool_results:
            return request.tool_results[-1]
        if is_notification(request):
            return Call("get_workflow_status", workflow_id=notified_id(request))
        return Call("start_workflow", tasks)

    return script


async def backdate(app, run, when):
    """Have a stopped run in SQLite created at another time."""
    created, runs = when.timestamp(), app.store.runs
    await runs.update(run, lambda stored: stored.but(created=created))
    await runs.database.execute("UPDATE runs SET created = ? WHERE id = ?", created, run)
