"""Sphinx settings. Build with `make docs`."""

import polymnlogit

project = "polymnlogit"
author = "The polymnlogit developers"
release = polymnlogit.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
add_module_names = False
toc_object_entries_show_parents = "hide"
# Members of our own base classes are listed; those of statsmodels and scikit-learn are not.
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "LikelihoodModel,LikelihoodModelResults,Model,Results,ClassifierMixin",
}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
# A type such as "table" is a plain word, and no link to an attribute of that name.
napoleon_use_param = False
