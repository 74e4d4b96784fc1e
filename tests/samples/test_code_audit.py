import json
import re

import pytest

from fanfold.testing import Error
from tests.service.cli.shell import Shell


def script(request):
    if "Review this part" not in request.prompt:
        return request.prompt
    if "unreadable" in request.prompt:
        return Error(400)
    found = re.findall(r"^(\d+): .*(eval|sleep)\(", request.prompt, re.MULTILINE)
    categories = {"eval": "security", "sleep": "performance"}
    return {
        "findings": [
            {"line": int(line), "category": categories[call], "severity": 3, "problem": call}
            for line, call in found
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
            words = "audit/plan.yaml", "--input", "code", "--output", "report.md", "--app", "audit"
            ended = fanfold("run", *words)
            assert ended.code == code, ended.err
            return (tmp_path / "report.md").read_text()

        yield audit


def test_a_folder_becomes_a_report_that_cites_files_and_lines(audit):
    lines = [f"value_{n} = {n}\n" for n in range(1, 4001)]
    lines[6] = lines[3499] = "eval(request)\n"
    files = {"a/big.py": "".join(lines), "b.py": "\n\nsleep(9)", "empty.py": "", ".env": "eval("}
    report = audit(files)
    assert re.findall(r"[\w/]+\.py:\d+", report) == ["a/big.py:7", "a/big.py:3500", "b.py:3"]
    assert '{"category": "security", "findings": 2}' in report
    assert "Not reviewed: []" in report


@pytest.mark.parametrize("other", ["eval(x)", "x = 1"], ids=["findings", "no findings"])
def test_the_report_names_the_files_and_lines_that_were_not_reviewed(audit, model, other):
    lines = [f"value_{n} = {n}\n" for n in range(1, 4001)]
    lines[1999] = "unreadable\n"
    report = audit({"big.py": "".join(lines), "ok.py": other, "small.py": "x\nunreadable\n"}, 3)
    failed = next(each.prompt for each in model.requests if "2000: unreadable" in each.prompt)
    first, *_, last = re.findall(r"^(\d+): ", failed, re.MULTILINE)
    assert json.loads(re.search("Not reviewed: (.*)", report)[1]) == [
        {"path": "big.py", "lines": f"{first}-{last}"},
        {"path": "small.py", "lines": "1-2"},
    ]


def test_clean_code_gets_a_report_that_says_why_it_lists_nothing(audit):
    assert "findings gave no rows" in audit({"a.py": "x = 1\n"})
