"""The examples in the public docstrings give the output that they show.

Public classes name the package as their module, which hides them from ``--doctest-modules``.
"""

import doctest

import pytest

import skadmm
from skadmm import constraints, distributed, functions, penalties, plot, restoration

EXAMPLES = [
    example
    for module in (skadmm, constraints, distributed, functions, penalties, plot, restoration)
    for name in module.__all__
    # Without a module to belong to, every method is searched, wherever it was defined.
    for example in doctest.DocTestFinder().find(getattr(module, name), name, module=False)
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring(example):
    assert not doctest.DocTestRunner(verbose=False).run(example).failed


def test_examples_are_found():
    names = {example.name for example in EXAMPLES}
    assert names >= {"ADMMLasso", "ADMMConsensus", "solve", "denoise_tv"}
