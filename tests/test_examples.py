"""Every example runs, and shows something."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

DIRECTORY = Path(__file__).parents[1] / "docs" / "examples"


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("script", sorted(DIRECTORY.glob("[!_]*.py")), ids=lambda path: path.stem)
def test_example(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(DIRECTORY)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or plt.get_fignums()
