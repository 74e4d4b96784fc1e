"""The options that say how a table is laid out, for every command that reads one."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar, get_type_hints

from typer import Option

if TYPE_CHECKING:
    from fanfold.data.readers.reading import Layout

Result = TypeVar("Result")


class TableOptions(NamedTuple):
    sheet: Annotated[
        list[str] | None, Option("--sheet", metavar="NAME", help="A workbook's sheet.")
    ] = None
    header_row: Annotated[
        list[str] | None,
        Option("--header-row", metavar="N[,M]", help="The row, or rows N to M, with the names."),
    ] = None
    no_header: Annotated[
        bool, Option("--no-header", help="The table has no row of column names.")
    ] = False
    last_row: Annotated[
        list[str] | None, Option("--last-row", metavar="N", help="Where the table ends.")
    ] = None
    separator: Annotated[
        list[str] | None,
        Option("--separator", metavar="CHAR", help="What is between values: a character, or tab."),
    ] = None
    encoding: Annotated[
        list[str] | None,
        Option("--encoding", metavar="NAME", help="Of text that is not UTF-8, such as cp1252."),
    ] = None
    parts: Annotated[
        bool, Option("--parts", help="Read a folder's or a glob's files as one table.")
    ] = False

    def layout(self, name: str = "", names: Collection[str] = ()) -> "Layout":
        """Of the input `name`. A value is for all `names`, unless it is written NAME=VALUE."""
        from fanfold.data.readers.layout import parse_layout

        fields: dict[str, Any] = {}
        for field, given in self._asdict().items():
            if isinstance(given, bool):
                fields[field] = given
                continue
            values = {}
            for text in given or ():
                owner, sign, value = text.partition("=")
                values.update({owner: value} if owner and sign and owner in names else {"": text})
            fields[field] = values.get(name, values.get(""))
        return parse_layout(**fields)


NO_OPTIONS = TableOptions()


def reads_tables(function: Callable[..., Result]) -> Callable[..., Result]:
    """Give a command these options in place of its parameter `table`."""

    @wraps(function)
    def gather(*given: Any, **arguments: Any) -> Result:
        table = TableOptions(*(arguments.pop(name) for name in TableOptions._fields))
        return function(*given, table=table, **arguments)

    signature, hints = (
        inspect.signature(function),
        get_type_hints(TableOptions, include_extras=True),
    )
    parameters, table = list(signature.parameters.values()), signature.parameters["table"]
    at = parameters.index(table)
    parameters[at : at + 1] = (
        table.replace(name=name, default=default, annotation=hints[name])
        for name, default in NO_OPTIONS._asdict().items()
    )
    vars(gather)["__signature__"] = signature.replace(parameters=parameters)
    return gather
