"""The environment of a Python that lacks a library."""

from tests.support.paths import import_path


def hiding(folder, library):
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules[{library!r}] = None\n")
    return {"PYTHONPATH": import_path(folder)}
