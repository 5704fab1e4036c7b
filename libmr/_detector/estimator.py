"""scikit-learn's estimator protocol, without importing scikit-learn."""

import inspect
import reprlib
from types import FrameType
from typing import Any, Self

# These hand probabilities on, or check their shape, without reading them by class.
PASSING_THROUGH = (
    "sklearn.pipeline",
    "sklearn.model_selection._search",
    "sklearn.frozen",
    "sklearn.utils.estimator_checks",
    "sklearn.utils._param_validation",
    "sklearn.utils._testing",
)


class Estimator:
    """Constructors store their arguments unchanged, under the same names."""

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        named = inspect.signature(cls).parameters.values()
        return {p.name: p.default for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    def _settings(self) -> dict[str, Any]:
        """Every attribute but those of a fit. A subclass may have more than its parameters."""
        return {k: v for k, v in vars(self).items() if k not in ("_model", "_layout")}

    @classmethod
    def _with_settings(cls, settings: dict[str, Any]) -> Self:
        detector = cls.__new__(cls)
        vars(detector).update(settings)
        return detector

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments.

        >>> libmr.OpenMax(alpha=3).get_params()["alpha"]
        3
        """
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
        """Changes arguments. ``threshold`` acts at once, and the rest at the next ``fit``.

        >>> libmr.OpenMax().set_params(alpha=3)
        OpenMax(alpha=3)
        """
        known = self._defaults()
        if strangers := sorted(params.keys() - known.keys()):
            raise ValueError(
                f"{type(self).__name__} has no parameter {strangers[0]!r}; it has {list(known)}"
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = [
            f"{name}={reprlib.repr(getattr(self, name))}"
            for name, default in self._defaults().items()
            if repr(getattr(self, name)) != repr(default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    @property
    def _metadata_request(self) -> Any:
        """scikit-learn 1.6 and 1.7 read this in place of ``get_metadata_routing``."""
        return self.get_metadata_routing()

    def get_metadata_routing(self) -> Any:
        """Has scikit-learn pass ``features`` to every method, once its routing is enabled.

        >>> libmr.OpenMax().get_metadata_routing().fit.requests
        {'features': True}
        """
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "predict", "predict_proba", "score"):
            getattr(request, method).add_request(param="features", alias=True)
        # Pipeline.score always offers sample_weight, and None must be let through.
        request.score.add_request(param="sample_weight", alias=None)
        return request


def refuse_column_readers(caller: FrameType | None) -> None:
    """Raises if scikit-learn itself, and not its user, is about to read our probabilities.

    It takes their columns for the sorted labels, in which -1 comes first, while ours have unknown
    last. Nothing in its protocol can say so, and the wrong result would be silent.
    """
    while caller and (module := caller.f_globals.get("__name__", "")).startswith("sklearn."):
        if not module.startswith(PASSING_THROUGH):
            raise ValueError(
                f"{module} would misread predict_proba, whose last column is unknown. Use "
                "libmr.sklearn.OpenSetClassifier, whose classes_ match its columns"
            )
        caller = caller.f_back
