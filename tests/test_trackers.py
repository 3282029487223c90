"""The tracking examples follow their target, in generated frames and in a directory of images."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


@pytest.mark.parametrize("name", ["sparse_tracker.py", "correlation_tracker.py"])
@pytest.mark.parametrize("from_directory", [False, True])
def test_the_target_is_followed(name, from_directory, tmp_path, monkeypatch, capsys):
    if from_directory:
        target = np.kron(np.random.default_rng(0).random((6, 5)), np.ones((4, 4)))
        for i in range(6):
            plt.imsave(tmp_path / f"{i}.png", np.pad(target, [(20 + i, 30 - i), (30 - i, 20 + i)]))
        boxes = "".join(f"{31 - i},{21 + i},20,24\n" for i in range(6))
        (tmp_path / "groundtruth_rect.txt").write_text(boxes)
    monkeypatch.setattr("sys.argv", [name, "--frames", str(tmp_path)] if from_directory else [name])
    monkeypatch.setattr(plt, "show", plt.close)
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / name))
    assert float(re.search(r"mean overlap (\S+);", capsys.readouterr().out)[1]) > 0.85
