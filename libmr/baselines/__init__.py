"""The field's standard methods, one to a file.

Each is called as ``fit(logits, y, features=features)``, ignores features that it does not need,
and answers with the classifier's best class. None rejects until it is calibrated.
"""

from .._detector.base import Detector
from ._classifier import Head
from .energy import Energy
from .fdbd import FDBD
from .gen import GEN
from .ghost import GHOST
from .knn import KNN
from .mahalanobis import Mahalanobis
from .max_logit import MaxLogit
from .nci import NCI
from .nnguide import NNGuide
from .pisvm import PISVM
from .postmax import PostMax
from .react import ReAct
from .relative_mahalanobis import RelativeMahalanobis
from .scale import SCALE
from .vim import ViM

__all__ = [
    "FDBD",
    "GEN",
    "GHOST",
    "KNN",
    "NCI",
    "PISVM",
    "SCALE",
    "Energy",
    "Mahalanobis",
    "MaxLogit",
    "NNGuide",
    "PostMax",
    "ReAct",
    "RelativeMahalanobis",
    "ViM",
    "standard",
]


def standard(head: Head | None = None) -> dict[str, Detector]:
    """All the standard methods with their defaults, unfitted, by name.

    Parameters
    ----------
    head : (weight, bias), optional
        The last linear layer, (C, d) and (C,), for the methods that use it. By default they
        recover it from the fit's rows, which takes more rows than features.

    Examples
    --------
    >>> logits, y, features = libmr.toy_activations()
    >>> methods = libmr.baselines.standard()
    >>> fitted = {name: method.fit(logits, y, features) for name, method in methods.items()}
    >>> len(libmr.compare(fitted, *libmr.toy_activations(unknown=0.3, seed=1)).results)
    16
    """
    methods = [
        MaxLogit(),
        Energy(),
        GEN(),
        Mahalanobis(),
        RelativeMahalanobis(),
        KNN(),
        NNGuide(),
        ViM(head=head),
        ReAct(head=head),
        SCALE(head=head),
        FDBD(head=head),
        NCI(head=head),
        GHOST(),
        PostMax(),
        PISVM(),
    ]
    return {type(method).__name__: method for method in methods}
