import re

import numpy as np
import pytest
import sklearn
from samples import DETECTORS, fitted, inputs, network
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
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


def test_grid_search_routes_features():
    search = GridSearchCV(libmr.MetaRecognizer(), {"max_rows": [200, 500]}, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(TRAIN.logits, TRAIN.y, features=TRAIN.features).best_score_ > 0.85


CANNOT_APPLY = {
    "check_estimators_unfitted": "wants scikit-learn's own exception class, which we never import",
    "check_supervised_y_2d": "wants scikit-learn's own warning for a column of labels; we take one",
    "check_dtype_object": "wants the wording of float()'s TypeError; ours names the argument",
    "check_classifiers_classes": "uses -1 as a class, which here means unknown",
    "check_classifiers_train": "wants C probability columns; ours has C + 1",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", DETECTORS)
def test_estimator_checks(kind):
    results = check_estimator(DETECTORS[kind](), expected_failed_checks=CANNOT_APPLY, on_fail=None)
    assert sum(result["status"] == "passed" for result in results) >= 30
    for result in results:
        if result["status"] == "failed":
            # These checks' X is not logits: it has no column for each class, or misclassifies
            # so many rows that too few are left.
            error = result["exception"]
            assert kind != "EVM", error
            assert re.search("classes, but X has|distinct usable", f"{error} {error.__cause__}")
