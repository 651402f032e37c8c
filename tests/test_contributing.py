"""The guide for contributors works as written."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
GUIDE = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")


def test_its_primitive_passes_its_test():
    # In a process of its own, since a primitive cannot be unregistered.
    code = "\n".join(re.findall(r"^```py\n(.*?)^```", GUIDE, re.M | re.S))
    (test,) = re.findall(r"^def (test_\w+)", code, re.M)
    subprocess.run([sys.executable, "-c", f"{code}\n{test}()"], check=True, cwd=ROOT)


def test_the_files_and_tables_that_it_names_exist():
    paths = re.findall(r"`((?:bigops|tests)/[\w/.]+)`", GUIDE)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
    tables = re.findall(r"`(bigops/[\w/.]+)` \|.* to `(\w+)` \|", GUIDE)
    assert tables and [t for path, t in tables if f"\n{t}:" not in (ROOT / path).read_text()] == []
