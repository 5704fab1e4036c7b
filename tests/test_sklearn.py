import re

import numpy as np
import pytest
import sklearn
from samples import DETECTORS, fitted, inputs, network
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import libmr

TRAIN = network()


@pytest.mark.parametrize("kind", DETECTORS)
def test_clone_and_pipeline(kind):
    original = fitted(kind, unknown_label=9)
    copy = clone(original)
    assert copy.get_params() == original.get_params()
    assert not hasattr(copy, "classes_")
    X = inputs(kind, TRAIN)[0]
    pipeline = make_pipeline(FunctionTransformer(np.negative), copy).fit(-X, TRAIN.y)
    expected = clone(original).fit(X, TRAIN.y)
    assert (pipeline.score_samples(-X) == expected.score_samples(X)).all()
    assert pipeline.score(-X, TRAIN.y) == expected.score(X, TRAIN.y)


def test_grid_search_with_unknown_rows():
    data = network(unknown=0.3)
    search = GridSearchCV(libmr.MaxSoftmax(), {"threshold": [0.0, 0.9, 1.0]}, error_score="raise")
    assert search.fit(data.logits, data.y).best_params_ == {"threshold": 0.9}


@pytest.mark.parametrize("kind", DETECTORS)
def test_scikit_learn_cannot_misread_the_probabilities(kind):
    """It would take the last column, which is unknown, for the last class."""
    data = network(unknown=0.2)
    X, detector = inputs(kind, data)[0], DETECTORS[kind]()
    pipeline = make_pipeline(FunctionTransformer(), detector).fit(X, data.y)
    assert pipeline.predict_proba(X).shape == (600, 6)
    for misread in (
        lambda: get_scorer("roc_auc_ovr")(detector, X, data.y),
        lambda: get_scorer("neg_log_loss")(pipeline, X, data.y),
        lambda: CalibratedClassifierCV(detector).fit(X, data.y),
    ):
        with pytest.raises(ValueError, match="OpenSetClassifier"):
            misread()
    with pytest.raises(ValueError, match="OpenSetClassifier|6 classes, but X has 5"):
        cross_val_predict(detector, X, data.y, method="predict_proba")


def test_grid_search_routes_features():
    search = GridSearchCV(libmr.MetaRecognizer(), {"max_rows": [200, 500]}, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(TRAIN.logits, TRAIN.y, features=TRAIN.features).best_score_ > 0.85


NOT_LOGITS = "classes, but X has|distinct usable|between 0 and 1"
CANNOT_APPLY = {
    "check_estimators_unfitted": "wants scikit-learn's own exception class, which we never import",
    "check_supervised_y_2d": "wants scikit-learn's own warning for a column of labels; we take one",
    "check_dtype_object": "wants the wording of float()'s TypeError; ours names the argument",
    "check_classifiers_classes": "uses -1 as a class, which here means unknown",
    "check_classifiers_train": "wants C probability columns; ours has C + 1",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", DETECTORS)
def test_estimator_checks(kind, monkeypatch):
    # The checks' labels are unrelated to their X, which a fit would otherwise refuse.
    monkeypatch.setattr("libmr._detector.training.check_agreement", lambda *arguments: None)
    results = check_estimator(DETECTORS[kind](), expected_failed_checks=CANNOT_APPLY, on_fail=None)
    assert sum(result["status"] == "passed" for result in results) >= 30
    for result in results:
        if result["status"] == "failed":
            # These checks' X is not logits: it has no column for each class, or misclassifies
            # so many rows that too few are left.
            error = result["exception"]
            assert kind != "EVM", error
            assert re.search(NOT_LOGITS, f"{error} {error.__cause__}")
