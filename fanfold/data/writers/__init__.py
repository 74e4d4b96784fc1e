"""JSON values out, as users' files. Every writer blocks, so a server calls it in a thread."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fanfold.data.writers import text
from fanfold.data.writers.parquet import write_parquet
from fanfold.data.writers.table import SpooledTable
from fanfold.data.writers.xlsx import write_xlsx


class Format(NamedTuple):
    media_type: str
    write_table: Callable[[SpooledTable, Path], None]
    write_document: Callable[[text.Sections, Path], None] | None = None
    """Only the formats that are meant for prose have one."""


FORMATS = {
    "csv": Format("text/csv", text.write_csv),
    "xlsx": Format("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", write_xlsx),
    "parquet": Format("application/vnd.apache.parquet", write_parquet),
    "tsv": Format("text/tab-separated-values", partial(text.write_csv, separator="\t")),
    "jsonl": Format("application/jsonl", text.write_json_lines),
    "json": Format("application/json", text.write_json_array),
    "md": Format("text/markdown", text.write_markdown_table, text.write_markdown),
    "txt": Format("text/plain", text.write_records, text.write_text),
}
"""The formats by their files' suffixes."""
