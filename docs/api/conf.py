"""Builds the API reference from the docstrings: sphinx-build -W docs/api build/api"""

import libmr

project, release = "libmr", libmr.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
autodoc_default_options = {
    "members": True,
    # scikit-learn generates these, with links into its own manual.
    "exclude-members": "set_fit_request, set_predict_request, set_score_request",
}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
