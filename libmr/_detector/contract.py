"""What the author of a detector writes. Only ``score_rows`` is required."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

from .._arrays import Array, lossless_type
from .._math import Namespace, Tensor
from .._math.indexing import best_columns
from .._storage import Stored
from .estimator import Estimator
from .rows import Rows

State: TypeAlias = Mapping[str, Any]
# The entry that the base adds for a detector that has no logits and chooses no class.
CLASS_MEANS = "_class_means"


class Assessment(NamedTuple):
    """What a detector finds for a block of rows. Each part has shape (n,).

    >>> libmr.Assessment(best=np.array([2]), scores=np.array([0.7])).unknown_wins is None
    True
    """

    best: Tensor  # the place in classes_ of the best known class
    scores: Tensor
    unknown_wins: Tensor = None  # for methods that weigh "unknown" against the classes


class Rule(NamedTuple):
    """Rejects the scores under ``threshold``, a number or one for each predicted class."""

    threshold: Any
    heeds_unknown_wins: bool = False


class Kernel:
    """A native twin of a detector's definition, for NumPy rows."""

    # Whether it may be given unchecked floats. It must then return None for any that are not
    # finite, and for logits as low as a mask.
    checks_rows = False
    # The float width in which it wants rows of each dtype.
    float_type = staticmethod(lossless_type)

    def assess(self, rows: Rows, proba: Array | None) -> Assessment | None:
        """Also fills ``proba`` if it is given. None leaves the block to the definition."""
        raise NotImplementedError


class Contract(Estimator):
    """The hooks run on a copy of the detector, whose parameters stay those of the fit."""

    # "logits", "features" or both. X is the logits if they are needed, and else the features.
    needs: ClassVar[tuple[str, ...]] = ("logits",)
    # Whether features are used if they are given, though they are not needed.
    takes_features: ClassVar[bool] = False
    # Whether rows may have the shape (n, crops, width).
    takes_crops: ClassVar[bool] = False
    fewest_classes: ClassVar[int] = 2
    # Whether fit_state gets a Source, to read in blocks, with the code -1 for unknown rows.
    fits_in_blocks: ClassVar[bool] = False
    # Whether only the softmax of the logits matters, so that a masked class can vanish from it.
    reads_softmax_only: ClassVar[bool] = False
    # Whether a constant added to a row's logits changes its score, as log-softmax would.
    reads_logit_offset: ClassVar[bool] = True
    # Whether the score means nothing without that constant, so that probabilities will not do.
    needs_logit_offset: ClassVar[bool] = False
    # Whether blocks may be scored on several threads. Matrix products bring their own.
    threaded: ClassVar[bool] = False
    # Parameters that version 1 did not store, with the values that give its behaviour.
    _version_1_params: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def reads_both(cls) -> bool:
        """Whether ``features=`` is used beside the logits.

        >>> libmr.OpenMax.reads_both(), libmr.MaxSoftmax.reads_both()
        (True, False)
        """
        return "logits" in cls.needs and (cls.takes_features or "features" in cls.needs)

    def fit_state(self, rows: Any, codes: Array) -> State:
        """Learns named arrays from the known training rows. They are what ``save`` stores.

        ``rows`` has NumPy ``logits`` and ``features``, and ``codes`` are the labels' places in
        ``classes_``.
        """
        return {}

    def derive_state(self, state: State) -> State:
        """The state that the scoring hooks get, if it is not the one that is stored."""
        return state

    def score_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        """(n,): how surely each row is known. It must be pure, and use the array API ``xp``.

        The state's arrays come in the library, device and float width of the rows.
        """
        if type(self).assess_rows is Contract.assess_rows:
            raise NotImplementedError(f"{type(self).__name__} must define score_rows")
        return self.assess_rows(xp, state, rows).scores

    def assess_rows(self, xp: Namespace, state: State, rows: Rows) -> Assessment:
        """The best classes with the scores. Define it for a method that chooses the class."""
        return Assessment(default_classes(xp, state, rows), self.score_rows(xp, state, rows))

    def probability_rows(self, xp: Namespace, state: State, rows: Rows) -> Tensor:
        """(n, C + 1) probabilities with unknown last, if the method has them."""
        raise NotImplementedError

    def default_rule(self, state: State) -> Rule | float | None:
        """The score under which to reject before ``calibrate``, if the method has one.

        This hook sees the detector's present parameters.
        """
        return None

    def native_kernel(self, state: State) -> Kernel | None:
        """A faster way to the results of ``assess_rows``, built once from the stored state."""
        return None

    def block_length(self, state: State) -> int | None:
        """How many rows to score at once, if not as many as fit in the cache."""
        return None

    def memorized_rows(self, state: State) -> Array | None:
        """The ``sketch`` of training rows that score too well to calibrate on, if any do."""
        return None

    def usual_logits(self, state: State) -> Array | None:
        """(C, C): each class's mean logits, if a masked class should take its value from them."""
        return None

    def read_state(self, stored: Stored) -> State:
        """The state from a file. Define it to check what a native kernel relies on."""
        return {name: stored.take(name, "fiubU", stored.shape(name)) for name in stored.names()}


def default_classes(xp: Namespace, state: State, rows: Rows) -> Tensor:
    """The classifier's best class or, without logits, the class with the nearest mean."""
    if rows.logits is not None:
        return best_columns(xp, rows.logits)
    center = xp.mean(state[CLASS_MEANS], axis=0)
    means = state[CLASS_MEANS] - center
    closeness = (rows.features - center) @ means.T - xp.sum(means * means, axis=1) / 2
    return best_columns(xp, closeness)


def defined_below(cls: type, hook: str, *others: str) -> bool:
    """Whether a subclass has redefined ``hook`` since any of the ``others`` were last defined."""

    def depth(name: str) -> int:
        return next(i for i, parent in enumerate(cls.__mro__) if name in vars(parent))

    return all(depth(hook) < depth(other) for other in others)
