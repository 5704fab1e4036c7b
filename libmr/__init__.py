"""libmr tells a classifier when it does not know."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "2.0.0"

try:
    from ._core import kernel_target
except ModuleNotFoundError as error:
    if error.name != "libmr._core":
        raise
    raise ImportError(
        f"libmr's compiled core is not in {__path__[0]}. That is the source folder, which hides "
        "the installed package when Python starts in the repository's root. Start Python "
        "elsewhere, or build in place with: pip install -e ."
    ) from None

from ._blocks import get_num_threads, set_num_threads
from .errors import FitError, FitWarning, NotFittedError
from .fitting import fit_high, fit_low
from .mr import MR, load_from_binary, load_from_string
from .weibull import Weibull

if TYPE_CHECKING:
    from . import baselines, losses, matching, metrics, plot
    from ._detector.base import Detector
    from ._detector.contract import Assessment
    from ._detector.rows import Rows
    from ._recognizer.explanation import Explanation
    from .detectors import EVM, EmbeddingRecognizer, MaxSoftmax, MetaRecognizer, OpenMax
    from .loading import load
    from .report import Report, compare
    from .toy import toy_activations

# Imported on first use, so that a program that only fits tails starts quickly.
_SUBMODULES = ("baselines", "losses", "matching", "metrics", "plot", "sklearn", "torch")
_HOMES = {
    "Assessment": "_detector.contract",
    "Detector": "_detector.base",
    "Rows": "_detector.rows",
    "Explanation": "_recognizer.explanation",
    "EVM": "detectors",
    "EmbeddingRecognizer": "detectors",
    "MaxSoftmax": "detectors",
    "MetaRecognizer": "detectors",
    "OpenMax": "detectors",
    "Report": "report",
    "compare": "report",
    "load": "loading",
    "toy_activations": "toy",
}

__all__ = [
    "EVM",
    "MR",
    "Assessment",
    "Detector",
    "EmbeddingRecognizer",
    "Explanation",
    "FitError",
    "FitWarning",
    "MaxSoftmax",
    "MetaRecognizer",
    "NotFittedError",
    "OpenMax",
    "Report",
    "Rows",
    "Weibull",
    "baselines",
    "compare",
    "fit_high",
    "fit_low",
    "get_num_threads",
    "kernel_target",
    "load",
    "load_from_binary",
    "load_from_string",
    "losses",
    "matching",
    "metrics",
    "plot",
    "set_num_threads",
    "toy_activations",
]


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'libmr' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
