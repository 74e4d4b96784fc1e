"""The steps from format version 1 to today's. Append only.

Several processes may take a step at once, and any of them may die halfway through it.
"""

from fanfold.orchestration.stores.azure.table import AzureTable, Migration, put, under


async def _move_attachments(table: AzureTable) -> None:
    """Version 1 kept a chat's attachments as documents of a made-up run."""
    for listing in await table.query("sessions"):
        if not (holder := listing.get("attachments")):
            continue
        partition = f"{listing['RowKey']}~attachments"
        for row in await table.query("runs", under(f"document~{holder}")):
            body = await table.stow(partition, await table.fetch(row["body"]))
            await table.commit(partition, [put(row["RowKey"].rpartition("~")[2], {"body": body})])
    await table.clear("runs", ("document~chat-", "document~chat."))
    await table.discard("document~chat-")


async def _only_raise_the_version(table: AzureTable) -> None:
    """Version 3 adds fields and documents. A release that ignored them would misread its runs."""


MIGRATIONS: tuple[Migration, ...] = (_move_attachments, _only_raise_the_version)
