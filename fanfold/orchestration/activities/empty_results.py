"""The columns of a query's result, which are kept in a document if it has no rows to show them."""

from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.values import encode


def document(task: str) -> str:
    return f"columns/{task}"


async def put_columns(store: Store, run_id: str, task: str, columns: list[str]) -> None:
    await store.documents.put(run_id, document(task), encode(columns))


async def read_columns(store: Store, run_id: str, task: str) -> list[str]:
    """Ask only of a task whose result is empty. One that is not a query has none."""
    columns: list[str] = await read_document(store.documents, run_id, document(task), default=[])
    return columns
