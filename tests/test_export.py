"""Every detector, a user's included, answers the same in PyTorch and in ONNX Runtime."""

import copy
import io
import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from models import inputs_of
from numpy.testing import assert_allclose, assert_array_equal
from samples import EVERY_DETECTOR, fitted, inputs, network, rejecting
from scipy.special import softmax

import libmr

TRAIN, TEST = network(), network(400, seed=1, unknown=0.4, dtype="f4")


def session(detector, **options):
    file = io.BytesIO()
    detector.to_onnx(file, **options)
    return onnxruntime.InferenceSession(file.getvalue())


def in_onnx(detector):
    graph = session(detector)
    return lambda *arrays: graph.run(["index", "score"], dict(zip(detector.inputs_, arrays)))


def in_torch(detector):
    torch, module = pytest.importorskip("torch"), libmr.torch.to_module(detector)
    return lambda *arrays: [out.numpy() for out in module(*map(torch.tensor, arrays))]


@pytest.fixture(params=[in_onnx, in_torch])
def export(request):
    if request.param is in_torch:
        pytest.importorskip("torch")
    return request.param


def given(kind, data):
    return [array for array in inputs(kind, data) if array is not None]


def assert_same(run, detector, *arrays):
    index, score = run(*arrays)
    assert_array_equal(
        np.append(detector.classes_, detector.unknown_label)[index], detector.predict(*arrays)
    )
    assert_allclose(score, detector.score_samples(*arrays), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("kind", EVERY_DETECTOR)
def test_an_export_answers_as_predict(kind, export):
    detector, test = rejecting(kind), given(kind, TEST)
    run = export(detector)
    for count in (400, 1):
        assert_same(run, detector, *(array[:count] for array in test))
    for place in range(len(test)):
        broken = [array[:9].copy() for array in test]
        broken[place][[2, 5], 1] = np.nan, np.inf
        index, score = run(*broken)
        assert index[[2, 5]].tolist() == [-1, -1]
        assert_array_equal(np.isfinite(score), ~np.isin(np.arange(9), [2, 5]))


@pytest.mark.parametrize(
    "options",
    [{"offset": 0, "threshold": 0.0}, {"revise": "probabilities"}, {"distance": "euclidean"}],
)
@pytest.mark.parametrize("crops", [0, 1, 2])
def test_openmax_settings(options, crops, export):
    def cropped(rows):
        return np.stack([rows, 1.1 * rows][:crops], axis=1) if crops else rows

    detector = libmr.OpenMax(**options).fit(cropped(TRAIN.logits), TRAIN.y)
    assert_same(export(detector), detector, cropped(TEST.logits))


@pytest.mark.parametrize("cls", [libmr.OpenMax, libmr.MetaRecognizer])
def test_a_single_feature(cls, export):
    detector = cls().fit(TRAIN.logits, TRAIN.y, TRAIN.features[:, :1])
    assert_same(export(detector), detector, TEST.logits, TEST.features[:, :1].copy())


@pytest.mark.parametrize("kind", ["MaxSoftmax", "OpenMax", "MetaRecognizer"])
def test_probabilities_masks_and_thresholds_by_class(kind, export):
    def as_probabilities(data):
        return data._replace(logits=softmax(np.where(data.logits < -4, -np.inf, data.logits), 1))

    detector = fitted(kind, as_probabilities(TRAIN))
    detector.calibrate(*given(kind, as_probabilities(network(seed=2))), per_class=True)
    assert_same(export(detector), detector, *given(kind, as_probabilities(TEST)))


@pytest.mark.parametrize("kind", ["MaxSoftmax", "OpenMax", "EVM", "MetaRecognizer"])
def test_version_1_models(kind, export):
    detector = libmr.load(Path(__file__).parent / "data" / "version1" / f"{kind}.npz")
    arrays = [1.01 * a.astype("f4") for a in inputs_of(detector, 0.3)[: len(detector.inputs_)]]
    assert_same(export(detector), detector, *arrays)


@pytest.mark.parametrize("kind", ["OpenMax", "Energy", "MetaRecognizer"])
def test_classes_masked_in_the_query_alone(kind, export):
    detector, masked = rejecting(kind), np.where([1, 0, 0, 1, 0], np.float32(-1e4), TEST.logits)
    assert_same(export(detector), detector, *given(kind, TEST._replace(logits=masked)))


def test_the_file_carries_its_classes_and_threshold():
    names = np.array(["ant", "bee", 'c"t', "dög", "eel"])
    detector = fitted("OpenMax", TRAIN._replace(y=names[TRAIN.y])).calibrate(TEST.logits)
    graph = session(detector, dtype="float64")
    metadata = {k: json.loads(v) for k, v in graph.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["classes"], metadata["threshold"]) == (names.tolist(), detector.threshold_)
    logits = TEST.logits.astype(float)
    score = graph.run(["score"], {"logits": logits})[0]
    assert_allclose(score, detector.score_samples(logits), rtol=1e-8, atol=1e-8)


def test_a_users_vector_norm(export):
    class Short(libmr.Detector):
        def score_rows(self, xp, state, rows):
            return -sum(xp.linalg.vector_norm(rows.logits, axis=1, ord=p) for p in (1, 2, xp.inf))

    detector = Short().fit(TRAIN.logits, TRAIN.y).calibrate(TRAIN.logits)
    assert_same(export(detector), detector, TEST.logits)


def test_what_cannot_be_exported(export):
    class Negated(libmr.MaxSoftmax):
        def score_samples(self, X, features=None):
            return -super().score_samples(X)

    with pytest.raises(libmr.NotFittedError, match="call calibrate"):
        export(fitted("Energy"))
    with pytest.raises(TypeError, match="override score_rows instead"):
        export(Negated().fit(TRAIN.logits, TRAIN.y))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("kind", ["OpenMax", "MetaRecognizer", "KNN", "Lead"])
def test_torch_export_with_the_users_network(kind, torch):
    class Served(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(12, 5, bias=False)
            weight = np.linalg.lstsq(TRAIN.features, TRAIN.logits, rcond=None)[0].T
            self.head.weight.data = torch.tensor(weight, dtype=torch.float32)
            self.detector = libmr.torch.to_module(detector)

        def forward(self, features):
            return self.detector(self.head(features), features)

    detector, features = rejecting(kind), torch.tensor(TEST.features)
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(
        Served(), (features[:7],), dynamic_shapes=batch, strict=False
    ).module()
    assert_array_equal(program(features)[0], detector.predict(*inputs(kind, TEST)))


@pytest.mark.parametrize("kind", EVERY_DETECTOR)
def test_the_module_follows_its_device(kind, torch):
    """An operation that mixes the meta device with the CPU raises, as it would on a GPU."""
    module = libmr.torch.to_module(rejecting(kind)).to("meta")
    index, score = module(*(torch.tensor(array).to("meta") for array in given(kind, TEST)))
    assert (index.device.type, score.shape) == ("meta", (400,))


def test_the_module_keeps_its_precision_and_can_be_copied(torch):
    module = libmr.torch.to_module(rejecting("Mahalanobis"))
    test = list(map(torch.tensor, given("Mahalanobis", TEST)))
    expected = module(*test)[1]
    with torch.autocast("cpu"):
        for other in (copy.deepcopy(module).half(), pickle.loads(pickle.dumps(module))):
            assert torch.equal(other(*test)[1], expected)
    with pytest.raises(ValueError, match="features must be rows of shape .*missing"):
        module(test[0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_module_names_an_array_as_the_mistake(torch):
    with pytest.raises(TypeError, match="must be a tensor"):
        libmr.torch.to_module(fitted("OpenMax"))(TRAIN.logits)


def test_tracing_a_numpy_method_is_an_error(torch):
    class Traced(torch.nn.Module):
        def forward(self, logits):
            return torch.as_tensor(detector.score_samples(logits))

    detector, example = fitted("OpenMax"), (torch.tensor(TEST.logits),)
    export = partial(torch.export.export, strict=False)
    for trace in (torch.jit.trace, export, lambda m, _: torch.fx.symbolic_trace(m)):
        with pytest.raises(TypeError, match="to_module"):
            trace(Traced(), example)
