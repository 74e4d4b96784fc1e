import json
import re

import pytest

from fanfold.testing import Error
from tests.service.cli.shell import Shell


def script(request):
    if claim := request.prompt.partition("\n\nOf `")[2]:
        return {"argument": "It is a constant.", "refuted": claim.startswith("eval('1')")}
    if "Review this part" not in request.prompt:
        return request.prompt
    if "unreadable" in request.prompt:
        return Error(400)
    found = dict(re.findall(r"((eval|sleep)\(.*\))", request.prompt))
    categories = {"eval": "security", "sleep": "performance"}
    return {
        "findings": [
            {
                "code": code.replace("(", " ( "),
                "category": categories[call],
                "severity": 3,
                "problem": call,
            }
            for code, call in found.items()
        ]
    }


@pytest.fixture
def audit(tmp_path, model):
    model.script = script
    with Shell(tmp_path, model.env) as fanfold:
        fanfold("init", "audit", "--sample", "code-audit")

        def audit(files, code=0):
            for name, text in files.items():
                (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "code" / name).write_text(text)
            words = "--input", "code", "--output", "report.md", "--app", "audit"
            ended = fanfold("run", "audit/plan.yaml", *words)
            assert ended.code == code, ended.err
            return (tmp_path / "report.md").read_text()

        yield audit


@pytest.mark.slow
def test_a_folder_becomes_a_report_that_cites_files_and_lines(audit):
    lines = [f"value_{n} = {n}\n" for n in range(1, 4001)]
    lines[6] = lines[3499] = "eval(request)\n"
    files = {
        "a/big.py": "".join(lines),
        "b.py": "\n\nsleep(9)\nsleep(9)",
        "c.py": "eval('1')",
        "empty.py": "",
        ".env": "eval(",
    }
    report = audit(files)
    cited = re.findall(r"([\w/]+\.py) at lines (\[.*?\])", report)
    assert cited == [("a/big.py", "[7]"), ("a/big.py", "[3500]"), ("b.py", "[3, 4]")]
    assert '{"category": "security", "findings": 2}' in report
    assert "Not reviewed: []" in report


@pytest.mark.slow
@pytest.mark.parametrize("other", ["eval(x)", "x = 1"], ids=["findings", "no findings"])
def test_the_report_names_the_files_and_lines_that_were_not_reviewed(audit, model, other):
    lines = [f"value_{n} = {n}\n" for n in range(1, 4001)]
    lines[1999] = "unreadable\n"
    report = audit({"big.py": "".join(lines), "ok.py": other, "small.py": "x\nunreadable\n"}, 3)
    failed = next(each.prompt for each in model.requests if "\nunreadable\nv" in each.prompt)
    first, *_, last = re.findall(r"^value_(\d+) ", failed, re.MULTILINE)
    assert json.loads(re.search("Not reviewed: (.*)", report)[1]) == [
        {"path": "big.py", "lines": f"{first}-{last}"},
        {"path": "small.py", "lines": "1-2"},
    ]


@pytest.mark.slow
def test_clean_code_gets_a_report_that_says_why_it_lists_nothing(audit):
    assert "findings gave no rows" in audit({"a.py": "x = 1\n", "blank.py": "\n \n"})


@pytest.mark.slow
def test_the_reviewer_sees_a_web_pages_source(audit, model):
    audit({"a.html": "<h1>Hi</h1>\n<script>go()</script>"})
    assert "<h1>Hi</h1>\n<script>go()</script>" in model.requests[0].prompt
