"""scikit-learn's estimator protocol, without importing scikit-learn."""

import inspect
from typing import Any, Self


class Estimator:
    """Constructors store their arguments unchanged, under the same names."""

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: p.default for name, p in inspect.signature(cls).parameters.items()}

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
            f"{name}={getattr(self, name)!r}"
            for name, default in self._defaults().items()
            if repr(getattr(self, name)) != repr(default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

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
