"""A run's ending and progress, in the forms that callers of Azure's own runtime expect."""

from typing import Any

from fanfold.service.status.types import Progress, TaskStatus


def ending(run: Progress) -> dict[str, Any]:
    counts, error = run["counts"], run["error"]
    match run["runtime_status"]:
        case "Canceled":
            done = {"completed_count": counts["completed"], "total_count": counts["total"]}
            return {"canceled": True, "reason": run["reason"], **done}
        case "Terminated":
            return {"terminated": True, "reason": run["reason"]}
        case "Failed" if error:
            where = {"error_code": error["code"], "node_id": error["node_id"]}
            return {"failed": True, "error": error["message"], **where}
    return {}


def custom_status(run: Progress) -> Any:
    tasks, counts = run["tasks"], run["counts"]
    if all(task["shape"] != "map" for task in tasks) and not counts["skipped"]:
        done = f"{counts['completed']}/{counts['total']} tasks done"
        if run["runtime_status"] == "Canceled":
            return f"canceled at {done}"
        running = [task["id"] for task in tasks if task["counts"]["running"]]
        return f"{done}, running={','.join(running[:20])}" if running else done

    def state(task: TaskStatus) -> dict[str, Any]:
        if task["items"] is None:
            return {"state": task["state"]}
        names = {"running": "expanded", "stopped": "expanded", "completed": "aggregated"}
        return {"state": names.get(task["state"], task["state"]), "expanded_count": task["items"]}

    return {
        "schema_version": 2,
        "counts": {
            "logical_total": len(tasks),
            "materialized_total": counts["total"],
            "completed": counts["completed"],
            "skipped": counts["skipped"],
            "running": counts["running"],
        },
        "nodes": {task["id"]: state(task) for task in tasks},
    }
