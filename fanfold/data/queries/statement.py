"""A query's SQL, as DuckDB parses it."""

from collections.abc import Iterator
from functools import cached_property

from duckdb import DuckDBPyConnection

from fanfold.data.queries.grouping import ALL, Node, grouping_of
from fanfold.data.queries.messages import Grouping, Outline, Refusal, Refused
from fanfold.values import decode, encode, objects_in

TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")
"""Others change settings, take pointers or run SQL that we have not read."""
HUGEINT_DIGITS = 38
_BINARY_TYPES = ("BIGNUM", "VARINT", "BIT", "BITSTRING", "GEOMETRY")
_MULTIPLYING = {"JOIN", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "TABLE_FUNCTION", "PIVOT"}


class Statement:
    def __init__(self, database: DuckDBPyConnection, sql: str) -> None:
        """Raises Refused unless the SQL is one SELECT that reads only its tables."""
        self._database = database
        self._tree = tree = self._parse(sql)
        if tree["error"] and tree["error_type"] == "parser":
            raise Refused(Refusal("refused", f"Parser Error: {tree['error_message']}"))
        if tree["error"] or len(tree["statements"]) != 1:
            message = "write exactly one SELECT (a PIVOT needs its values listed with IN)"
            raise Refused(Refusal("refused", message))
        for call in _table_functions(tree):
            if (name := call.get("function_name", "")).lower() not in TABLE_FUNCTIONS:
                message = f"a query cannot call {name}; it reads only the tables in `from`"
                raise Refused(Refusal("refused", message))

    def unnesting_blanks(self) -> str:
        """The same query, in which `FROM unnest(x)` also takes a column without a value."""
        return self._sql(self._with_lists())

    def for_inspection(self) -> str:
        """SQL with the same types, in whose plan each cast but DuckDB's own is a TRY_CAST."""
        tree = self._with_lists()
        for node in list(objects_in(tree)):
            if node.get("class") == "CAST":
                node["try_cast"] = True
            if type := _binary_type(node):
                # DuckDB cannot serialize a plan with such a constant, so this one is not constant.
                stand_in = self._expression(f"TRY_CAST(random() AS {type})")
                stand_in["alias"] = node["alias"]
                node.clear()
                node.update(stand_in)
        return self._sql(tree)

    def strict_casts(self) -> Iterator[tuple[set[str], str]]:
        """For each cast that can fail, the names in it in lower case, and its TRY_CAST."""
        for node in objects_in(self._tree):
            if node.get("class") == "CAST" and not node["try_cast"]:
                refs = (each["column_names"] for each in objects_in(node) if "column_names" in each)
                tree = self._parse("SELECT 0")
                _select(tree)["select_list"] = [node | {"try_cast": True, "alias": ""}]
                yield {ref[-1].lower() for ref in refs}, self._sql(tree).removeprefix("SELECT ")

    def column_names(self) -> list[str]:
        """Those that the SQL itself spells out."""
        items = _select(self._tree).get("select_list", ())
        names = (item.get("alias") or item.get("column_names", [""])[-1] for item in items)
        return list(filter(None, names))

    def has_total(self) -> bool:
        """Whether it aggregates without groups, which gives a row even if its tables have none."""
        return any(
            _function_of(call) in self._aggregates
            for node in objects_in(self._tree)
            if node.get("aggregate_handling") == "STANDARD_HANDLING"
            and not (node["group_sets"] and all(node["group_sets"]))
            for call in objects_in(node["select_list"])
        )

    def outline(self) -> Outline:
        nodes = list(objects_in(self._tree))
        kinds = {node["type"] for node in nodes if isinstance(node.get("type"), str)}
        functions = set(map(_function_of, nodes))
        groups = any(n.get("group_sets") or n.get("aggregate_handling") == ALL for n in nodes)
        return Outline(
            _limit(_select(self._tree)),
            merges=bool(groups or "DISTINCT_MODIFIER" in kinds or functions & self._aggregates),
            multiplies=bool(kinds & _MULTIPLYING or functions & {"unnest", "unlist"})
            or any(len(node.get("group_sets", ())) > 1 for node in nodes),
        )

    def grouping(self) -> Grouping | None:
        outline = self.outline()
        is_simple = outline.merges and not outline.multiplies
        return grouping_of(_select(self._tree), self._aggregates) if is_simple else None

    @cached_property
    def _aggregates(self) -> set[str]:
        sql = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
        return {name for (name,) in self._database.execute(sql).fetchall()}

    def _with_lists(self) -> Node:
        tree: Node = decode(encode(self._tree))
        for call in list(_table_functions(tree)):
            if call["function_name"].lower() == "unnest" and call["arguments"]:
                argument, coalesce = call["arguments"][0], self._expression("ifnull(0, [])")
                coalesce["children"][0] = argument["expression"]
                argument["expression"] = coalesce
        return tree

    def _parse(self, sql: str) -> Node:
        [(text,)] = self._database.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
        tree: Node = decode(text)
        return tree

    def _expression(self, sql: str) -> Node:
        expression: Node = _select(self._parse(f"SELECT {sql}"))["select_list"][0]
        return expression

    def _sql(self, tree: Node) -> str:
        found = self._database.execute("SELECT json_deserialize_sql(?)", [encode(tree).decode()])
        return str(found.fetchall()[0][0])


def _select(tree: Node) -> Node:
    node: Node = tree["statements"][0]["node"]
    return node


def _function_of(node: Node) -> str:
    return str(node["function_name"]).lower() if node.get("class") == "FUNCTION" else ""


def _limit(select: Node) -> int | None:
    for modifier in select["modifiers"]:
        match modifier:
            case {"limit_type": "ROW_COUNT", "limit": {"literal": {"kind": "INTEGER", "text": n}}}:
                return int(n)
    return None


def _table_functions(tree: Node) -> Iterator[Node]:
    return (node["function"] for node in objects_in(tree) if node.get("type") == "TABLE_FUNCTION")


def _binary_type(node: Node) -> str | None:
    """The type of a constant that DuckDB holds as raw bytes."""
    if node.get("class") == "CAST" and node["child"]["class"] == "CONSTANT":
        type: str = node["type_expr"]["type_name"].upper()
        return type if type in _BINARY_TYPES else None
    is_integer = node.get("class") == "CONSTANT" and node["literal"]["kind"] == "INTEGER"
    is_long = is_integer and len(node["literal"]["text"].lstrip("-")) > HUGEINT_DIGITS
    return "BIGNUM" if is_long else None
