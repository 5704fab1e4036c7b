"""Runs the examples in the docstrings, the README and the manual."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import libmr
from libmr._detector.contract import Contract

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def public_objects():
    for name in libmr.__all__:
        value = getattr(libmr, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__)
            continue
        yield name, value
        if inspect.isclass(value) and not issubclass(value, Exception):
            for inner, member in inspect.getmembers(value, inspect.isroutine):
                inherited = member is getattr(value.__base__, inner, None)
                # The hooks are for authors of detectors, and have their examples in the manual.
                if not (
                    inner.startswith("_")
                    or inherited
                    or hasattr(Contract, inner)
                    or hasattr(tuple, inner)
                ):
                    yield f"{name}.{inner}", member
    for base in (libmr.Weibull.__base__, Contract.__base__):
        yield from ((n, m) for n, m in vars(base).items() if callable(m) and n[0] != "_")


PUBLIC = dict(public_objects())


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name):
    """An example needs nothing but ``import libmr`` and ``import numpy as np``."""
    names = {"libmr": libmr, "np": np}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, names = page.read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "import torch" in code:
            pytest.importorskip("torch")
        exec(code, names)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    assert "MetaRecognizer" in capsys.readouterr().out
