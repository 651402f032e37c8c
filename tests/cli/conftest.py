import shlex

import pytest
from click.testing import CliRunner

import bigops as bo
from bigops.cli import main


class CommandLine:
    """``bigops ARGUMENTS`` in this process, and so in the running Spark session if there is one."""

    def __call__(self, arguments, status=0):
        result = CliRunner().invoke(main, shlex.split(arguments), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def fails(self, arguments):
        output = self(arguments, status=1)
        assert len(output.splitlines()) <= 4 and len(output) < 800, output
        return output


@pytest.fixture
def bigops(tmp_path, monkeypatch):
    """The command line, in a folder that holds only double.bigops."""
    monkeypatch.chdir(tmp_path)
    price = bo.Input("unit_price", "float64")
    bo.Graph([price], {"total": 2 * price}).save("double.bigops")
    return CommandLine()
