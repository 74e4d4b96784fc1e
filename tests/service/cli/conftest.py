import pytest

from tests.service.cli.shell import Shell
from tests.support import write_app


@pytest.fixture
def fanfold(tmp_path, model):
    with Shell(write_app(tmp_path), model.env) as shell:
        yield shell
