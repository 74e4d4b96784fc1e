"""Reads from a query's SQL which rows of its table each row of its result stands for."""

from collections.abc import Collection
from typing import Any

from fanfold.data.queries.messages import Comparison, Field, Grouping
from fanfold.values import decode, objects_in

Node = dict[str, Any]

ALL = "FORCE_AGGREGATES"
"""How the parser notes GROUP BY ALL."""
_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}


class _NotPlain(Exception):
    pass


def grouping_of(select: Node, aggregates: Collection[str]) -> Grouping | None:
    """None unless it groups one table by plain columns, all of which are in its result.

    Ask only of a query that gives no more rows than it reads.
    """
    table = select.get("from_table") or {}
    if table.get("type") != "BASE_TABLE" or table["sample"] or table["column_name_alias"]:
        return None
    items = select["select_list"]
    has_star = any(node.get("class") == "STAR" for node in objects_in(items))
    if has_star or select["sample"] or select["cte_map"]["map"]:
        return None
    reader = _Reader(table["alias"] or table["table_name"])
    keys = {at: reader.field(item) for at, item in enumerate(items) if _is_column(item)}
    try:
        where = reader.comparisons(select["where_clause"])
        if select["aggregate_handling"] == ALL:
            others = [item for item in items if not _is_column(item)]
            is_plain = not _reads_a_column(others, aggregates)
        else:
            groups = [reader.group(each, items) for each in select["group_expressions"]]
            is_plain = sorted(groups) == sorted(set(keys.values()))
    except _NotPlain:
        return None
    counts = {at: own for at, item in enumerate(items) if (own := reader.count(item)) is not None}
    return Grouping(table["table_name"], keys, where, counts) if is_plain else None


class _Reader:
    def __init__(self, table: str) -> None:
        self._table = table.lower()

    def field(self, node: Node) -> Field:
        if not _is_column(node):
            raise _NotPlain
        first, *rest = names = node["column_names"]
        return tuple(rest if rest and first.lower() == self._table else names)

    def group(self, node: Node, items: list[Node]) -> Field:
        """GROUP BY may name a column of the result, by its position or its alias."""
        if node["class"] == "CONSTANT" and node["literal"]["kind"] == "INTEGER":
            return self.field(items[_constant(node) - 1])
        named = (item for item in items if [item["alias"]] == node.get("column_names"))
        return self.field(next(named, node))

    def count(self, item: Node) -> list[Comparison] | None:
        """The FILTER of a `count(*)`. None for anything else."""
        if item["class"] != "FUNCTION" or item["function_name"] != "count_star":
            return None
        try:
            return self.comparisons(item["filter"])
        except _NotPlain:
            return None

    def comparisons(self, node: Node | None) -> list[Comparison]:
        match node:
            case None:
                return []
            case {"type": "CONJUNCTION_AND", "children": children}:
                return [each for child in children for each in self.comparisons(child)]
            case {"type": "OPERATOR_NOT", "children": [child]}:
                return [Comparison(self.field(child), "=", False)]
            case {"type": "OPERATOR_IS_NULL", "children": [child]}:
                return [Comparison(self.field(child), "=", None)]
            case {"type": "OPERATOR_IS_NOT_NULL", "children": [child]}:
                return [Comparison(self.field(child), "<>", None)]
            case {"type": str(kind), "left": left, "right": right} if kind in _OPERATORS:
                operator, value = _OPERATORS[kind], _constant(right)
                # SQL and a table do not sort text alike.
                if operator not in ("=", "<>") and isinstance(value, str | bool):
                    raise _NotPlain
                return [Comparison(self.field(left), operator, value)]
        return [Comparison(self.field(node), "=", True)]


def _is_column(node: Node) -> bool:
    return node.get("class") == "COLUMN_REF"


def _constant(node: Node) -> Any:
    match node:
        case {"class": "CONSTANT", "literal": {"kind": "STRING", "text": text}}:
            return text
        case {"class": "CONSTANT", "literal": {"kind": "INTEGER" | "NUMERIC" | "BOOLEAN"} as given}:
            try:
                return decode(given["text"])
            except ValueError:
                pass  # SQL has spellings that JSON lacks, such as `.5`.
    raise _NotPlain


def _reads_a_column(node: Any, aggregates: Collection[str]) -> bool:
    """Outside any aggregate, so that GROUP BY ALL would group by it."""
    if isinstance(node, list):
        return any(_reads_a_column(each, aggregates) for each in node)
    if not isinstance(node, dict):
        return False
    if node.get("class") == "FUNCTION" and node["function_name"].lower() in aggregates:
        return False
    return _is_column(node) or _reads_a_column(list(node.values()), aggregates)
