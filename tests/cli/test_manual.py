import re
from pathlib import Path

from tests.test_docs import ROOT, examples

PAGE = ROOT / "docs" / "cli.md"


def test_the_commands_print_what_the_manual_shows(bigops, spark):
    exec("\n".join(examples(PAGE)), {})
    check_commands(PAGE, bigops)


def check_commands(page, bigops):
    shown = "".join(re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S))
    commands = re.findall(r"^\$ (\w+) (.*)\n([^$]*)", shown, re.M)
    assert commands
    for program, arguments, expected in commands:
        output = Path(arguments).read_text() if program == "cat" else bigops(arguments)
        assert re.sub(r" in [\d.]+ s\.", " in ... s.", output) == expected
