"""The registry of failure codes. Run as a module, it writes the manual's table."""

import re

from fanfold.codes import Code, label_of, remedy_for
from fanfold.errors import Failure
from tests.support import ROOT

PAGE = ROOT / "docs/troubleshooting.md"
TABLE = re.compile(r"(\| Code \| Severity \| Cause \|\n\|[-|]+\n)(?:\|.*\n)*")


def with_todays_table(page):
    rows = "".join(f"| `{c}` | {c.severity} | {c.cause} |\n" for c in Code)
    written, tables = TABLE.subn(lambda table: table[1] + rows, page)
    assert tables == 1
    return written


def test_the_manual_lists_exactly_the_registered_codes():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_todays_table(page)


def test_a_failure_has_its_codes_severity_and_remedy():
    failure = Failure(Code.QUOTA_EXHAUSTED, "spent")
    assert (failure.code, failure.severity) == ("provider_quota_exhausted", "suspend")
    assert remedy_for("provider_quota_exhausted") == "Add credit or raise the quota, then resume."


def test_a_tools_own_code_is_said_to_be_that():
    assert label_of("it_broke") == "it_broke"
    assert "a tool's own" in remedy_for("it_broke")


if __name__ == "__main__":
    PAGE.write_text(with_todays_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
