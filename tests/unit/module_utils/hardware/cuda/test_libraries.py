from __future__ import annotations

import ctypes
import sys
from pathlib import Path

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.cuda.libraries import preload

FILES = ["cuda_nvrtc/lib/libnvrtc.so.12", "cuda_nvrtc/lib/libnvrtc.alt.so.12", "cu13/lib/libnvrtc.so.13"]
FILES += ["cublas/lib/libcublas.so.12", "cublas/lib/libcublasLt.so.12"]


@pytest.mark.parametrize(
    ("cupy", "names", "expected"),
    [
        ("cupy_cuda12x-13.6.0", ["nvrtc"], ["libnvrtc.so.12"]),
        ("cupy_cuda12x-13.6.0", ["cublas", "cupti"], ["libcublasLt.so.12", "libcublas.so.12"]),
        ("cupy_cuda13x-13.6.0", ["nvrtc", "cublas"], ["libnvrtc.so.13"]),
        ("cupy_cuda12x-14.2.0", ["nvrtc", "cublas", "cupti"], []),
    ],
)
def test_only_what_cupy_cannot_find_is_loaded(tmp_path, monkeypatch, cupy, names, expected):
    for name in ["cupy/__init__.py", f"{cupy}.dist-info/RECORD", *(f"nvidia/{file}" for file in FILES)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    tried = []

    def load(path, _mode):
        tried.append(Path(path).name)
        raise OSError("file too short")

    monkeypatch.setattr(ctypes, "CDLL", load)
    preload(*names)
    assert tried == expected
