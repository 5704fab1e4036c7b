"""libmr tells a classifier when it does not know."""

__version__ = "1.0.0"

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

from . import losses, matching, metrics, plot
from ._blocks import get_num_threads, set_num_threads
from ._detector.base import Detector
from ._detector.contract import Assessment
from ._detector.rows import Rows
from ._recognizer.explanation import Explanation
from .detectors import EVM, EmbeddingRecognizer, MaxSoftmax, MetaRecognizer, OpenMax
from .errors import FitError, FitWarning, NotFittedError
from .fitting import fit_high, fit_low
from .loading import load
from .mr import MR, load_from_binary, load_from_string
from .report import Report, compare
from .toy import toy_activations
from .weibull import Weibull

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
