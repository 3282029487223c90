"""Sphinx configuration. Build with ``sphinx-build -W docs docs/_build``."""

project = "skadmm"
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "examples"]
templates_path = ["_templates"]
default_role = "literal"
html_theme = "furo"
html_title = "skadmm"
html_show_copyright = False

myst_heading_anchors = 3
smartquotes = False  # docstrings quote parameter values, such as "auto"
suppress_warnings = ["ref.ref"]  # inherited docstrings cite scikit-learn's manual
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r".*\.py",
    "ignore_pattern": r"(^|/)_\w+\.py",
    "download_all_examples": False,
    "within_subsection_order": "FileNameSortKey",
}
