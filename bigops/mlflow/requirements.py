"""The packages that serving a graph takes, in the versions that are installed.

bigops itself goes into the model as a wheel, since its name on the package index is another's.
"""

from __future__ import annotations

import base64
import hashlib
import re
import zipfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Final

import bigops
from bigops.modules import Graph

WHEEL: Final = f"wheels/bigops-{bigops.__version__}-py3-none-any.whl"
# The library that a primitive imports, by the start of its module's name.
_EXTRAS: Final = {
    "bigops.primitives.control.library": "pyspark",  # For its pickler.
    "bigops.primitives.image": "PIL",
    "bigops.primitives.text.spans": "tokenizers",
    "bigops.primitives.text.subwords": "tokenizers",
}


def list_requirements(graph: Graph, imported: Iterable[str] = ()) -> list[str]:
    """`imported` are those of the steps that run in their own library."""
    homes = {node.primitive.type_rule.__module__ for node in graph._signature.to_parts()[0].walk()}
    # Serving needs no extra, and nothing that only some platforms have.
    usual = (line for line in metadata.requires("bigops") or () if ";" not in line)
    names = set(map(_name_package, (*usual, *imported))) - {"bigops", "pyspark"}
    names |= {name for start, name in _EXTRAS.items() if any(h.startswith(start) for h in homes)}
    installed = metadata.packages_distributions()  # onnxruntime may be onnxruntime-gpu.
    packages = sorted({package for name in names for package in installed.get(name, [name])})
    # An index has no local versions, such as PyTorch's +cpu.
    return [WHEEL, *(f"{name}=={metadata.version(name).partition('+')[0]}" for name in packages)]


def _name_package(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def write_wheel(file: Path) -> None:
    """A wheel of the installed files. Its dependencies are left to `list_requirements`."""
    package, info = Path(bigops.__file__).parent, f"bigops-{bigops.__version__}.dist-info"
    own = (f for f in sorted(package.rglob("*")) if f.is_file() and f.parent.name != "__pycache__")
    files = {f.relative_to(package.parent).as_posix(): f.read_bytes() for f in own}
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: bigops\nVersion: {bigops.__version__}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files |= {f"{info}/{name}": text.encode() for name, text in texts.items()}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    file.parent.mkdir()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
