from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

from libmr.losses import entropic_open_set_loss, objectosphere_loss, scaled_objectosphere_score

RNG = np.random.default_rng(0)
LOGITS, FEATURES = 3 * RNG.normal(size=(9, 4)), 30 * RNG.normal(size=(9, 3))
LABELS = np.array([0, 1, 2, 3, -1, -1, -5, 2, 0])


@pytest.fixture(params=["numpy", "torch", "jax"])
def fw(request):
    """A framework's way to make an array, read one, and take a gradient."""
    if request.param == "numpy":
        return SimpleNamespace(name="numpy", array=np.asarray, read=np.asarray)
    module = pytest.importorskip(request.param)
    if request.param == "jax":
        return SimpleNamespace(
            name="jax",
            array=module.numpy.asarray,
            read=lambda a: np.asarray(a, float),
            grad=module.grad,
        )
    return SimpleNamespace(
        name="torch",
        array=lambda a, dtype: module.tensor(np.asarray(a), dtype=getattr(module, dtype)),
        read=lambda a: a.double().numpy(),
        grad=module.func.grad,
    )


def entropic(logits, labels):
    log_p = log_softmax(logits, axis=1)
    return np.array([-row.mean() if y < 0 else -row[y] for row, y in zip(log_p, labels)])


@pytest.mark.parametrize("labels", [LABELS, np.abs(LABELS) % 4, np.full(9, -1)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("gain", [1, 1000])
def test_values(fw, labels, reduction, gain):
    logits, features = fw.array(gain * LOGITS, "float32"), fw.array(FEATURES, "float32")
    reduce = {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction]
    weights, lengths = np.where(labels < 0, 0.3, 1), np.linalg.norm(FEATURES, axis=1)
    magnitude = np.where(labels < 0, lengths, np.maximum(50 - lengths, 0)) ** 2
    expected = entropic(gain * LOGITS, labels)
    options = {"unknown_weight": 0.3, "reduction": reduction}
    for given in (
        labels.tolist(),
        labels.astype("i1"),
        *(fw.array(labels, t) for t in ("int32", "float32")),
    ):
        loss = entropic_open_set_loss(logits, given, **options)
        assert loss.dtype == logits.dtype
        assert_allclose(fw.read(loss), reduce(weights * expected), rtol=1e-5, atol=1e-6)
        loss = objectosphere_loss(logits, features, given, weight=0.01, **options)
        assert_allclose(
            fw.read(loss), reduce(weights * (expected + 0.01 * magnitude)), rtol=1e-5, atol=1e-6
        )


def test_zero_logits_give_log_c(fw):
    losses = entropic_open_set_loss(
        fw.array(np.zeros((2, 7)), "float32"), [3, -1], reduction="none"
    )
    assert_allclose(fw.read(losses), np.log(7), rtol=1e-6)


def test_known_rows_are_torchs_cross_entropy():
    torch = pytest.importorskip("torch")
    logits, labels = torch.tensor(LOGITS), torch.tensor(np.abs(LABELS) % 4)
    expected = torch.nn.functional.cross_entropy(logits, labels)
    assert torch.allclose(entropic_open_set_loss(logits, labels), expected, atol=1e-14)


def test_scaled_score(fw):
    score = scaled_objectosphere_score(fw.array(LOGITS, "float32"), fw.array(FEATURES, "float32"))
    expected = softmax(LOGITS, axis=1) * np.linalg.norm(FEATURES, axis=1)[:, None]
    assert_allclose(fw.read(score), expected, rtol=1e-5)


def test_gradients(fw):
    if fw.name == "numpy":
        pytest.skip("NumPy has no gradients")
    logits, labels = fw.array(np.zeros((5, 2)), "float32"), [-1, -1, 0, 0, 0]
    features = fw.array([[3, 4], [0, 0], [0, 0], [3, 4], [30, 40]], "float32")

    def loss(features):
        return objectosphere_loss(logits, features, labels, xi=10.0, weight=1.0, reduction="sum")

    assert fw.read(loss(features)) == pytest.approx(25 + 100 + 25 + 5 * np.log(2))
    assert_allclose(
        fw.read(fw.grad(loss)(features)), [[6, 8], [0, 0], [0, 0], [-6, -8], [0, 0]], rtol=1e-6
    )
    gradient = fw.grad(lambda z: entropic_open_set_loss(z, LABELS))(fw.array(LOGITS, "float32"))
    goal = np.where(LABELS[:, None] < 0, 0.25, np.eye(4)[np.abs(LABELS) % 4])
    assert_allclose(fw.read(gradient), (softmax(LOGITS, axis=1) - goal) / 9, rtol=0, atol=1e-7)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(fw, dtype):
    if (fw.name, dtype) == ("numpy", "bfloat16"):
        pytest.skip("NumPy has no bfloat16")
    logits, features = fw.array(np.zeros((1, 2)), dtype), fw.array([[384, 512]], dtype)
    loss = objectosphere_loss(logits, features, [-1])  # the squared norm overflows float16
    assert loss.dtype == logits.dtype
    assert fw.read(loss) == pytest.approx(40.96 + np.log(2), rel=0.01)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([4] * 9, "only 4 columns"),
        (np.eye(4)[[0] * 9], "one-hot"),
        ([0] * 8, "8"),
        ([0.5] * 9, "0.5"),
    ],
)
def test_bad_labels(fw, labels, message):
    with pytest.raises(ValueError, match=message):
        entropic_open_set_loss(fw.array(LOGITS, "float32"), fw.array(labels, "float32"))


def test_bad_arguments(fw):
    logits = fw.array(LOGITS, "float32")
    with pytest.raises(ValueError, match="reduction"):
        entropic_open_set_loss(logits, LABELS, reduction="max")
    with pytest.raises(ValueError, match=r"features must have shape \(9, d\)"):
        objectosphere_loss(logits, logits[:1], LABELS)
    with pytest.raises(ValueError, match="xi"):
        objectosphere_loss(logits, logits, LABELS, xi=-1)


def test_jit():
    jax = pytest.importorskip("jax")
    arrays = [jax.numpy.asarray(a) for a in (LOGITS, FEATURES, LABELS)]
    expected = objectosphere_loss(LOGITS, FEATURES, LABELS)
    assert_allclose(
        jax.jit(objectosphere_loss)(*arrays, xi=50.0, unknown_weight=1.0), expected, rtol=1e-5
    )
    for labels in (LABELS, arrays[2]):
        closed_over = jax.jit(lambda z, labels=labels: objectosphere_loss(z, arrays[1], labels))
        assert_allclose(closed_over(arrays[0]), expected, rtol=1e-5)
    assert np.isnan(jax.jit(entropic_open_set_loss)(arrays[0], arrays[2] + 9))


@pytest.mark.parametrize("ignore_index", [-100, -1, 2, 255])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_ignored_rows_are_as_if_absent(fw, ignore_index, reduction):
    labels = np.where(np.arange(9) % 4 == 1, ignore_index, LABELS)
    kept = labels != ignore_index
    options = {"reduction": reduction, "unknown_weight": 0.3}
    for loss, arrays in (
        (entropic_open_set_loss, [LOGITS]),
        (objectosphere_loss, [LOGITS, FEATURES]),
    ):
        expected = loss(*(array[kept] for array in arrays), labels[kept], **options)
        tensors = [fw.array(array, "float32") for array in arrays]
        for given in (labels.tolist(), fw.array(labels, "int32")):
            found = fw.read(loss(*tensors, given, ignore_index=ignore_index, **options))
            if reduction == "none":
                assert not found[~kept].any()
                found = found[kept]
            assert_allclose(found, expected, rtol=1e-5)


def test_minus_100_is_skipped_as_by_cross_entropy():
    torch = pytest.importorskip("torch")
    logits = torch.tensor(LOGITS, requires_grad=True)
    labels = torch.tensor(np.where(LABELS < 0, -100, LABELS))
    ours = entropic_open_set_loss(logits, labels)
    theirs = torch.nn.functional.cross_entropy(logits, labels)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, theirs)))


@pytest.mark.parametrize("n", [0, 9])
def test_no_counted_row_gives_zero(fw, n):
    logits, features = fw.array(LOGITS[:n], "float32"), fw.array(FEATURES[:n], "float32")
    assert fw.read(objectosphere_loss(logits, features, np.full(n, -100))) == 0


def test_one_column_of_logits(fw):
    with pytest.raises(ValueError, match=r"two columns \[0, z\]"):
        entropic_open_set_loss(fw.array(LOGITS[:, :1], "float32"), [0] * 9)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_an_integer_label_past_the_last_column(fw, dtype):
    labels = fw.array([0] * 8 + [7], "int32" if fw.name == "jax" else dtype)
    with pytest.raises(ValueError, match="holds 7, but logits has only 4 columns"):
        entropic_open_set_loss(fw.array(LOGITS, "float32"), labels)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_autocast_gives_float32(dtype):
    torch = pytest.importorskip("torch")
    features, labels = torch.ones(40_000, 3), torch.arange(40_000) % 10
    with torch.autocast("cpu", getattr(torch, dtype)):
        logits = features @ torch.ones(3, 10)
        expected = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        entropic = entropic_open_set_loss(logits, labels, reduction="sum")
        sphere = objectosphere_loss(logits, features, labels, xi=1.0, reduction="sum")
    assert logits.dtype != expected.dtype == torch.float32
    torch.testing.assert_close([entropic, sphere], [expected, expected], rtol=1e-5, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_torch_compile(dtype):
    torch = pytest.importorskip("torch")

    def step(logits, features, labels, xi):
        with torch.autocast("cpu"):
            total = entropic_open_set_loss(logits.bfloat16(), labels)
        total = total + objectosphere_loss(logits, features, labels, xi=xi, unknown_weight=0.5)
        return total + scaled_objectosphere_score(logits, features).sum()

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    labels = torch.tensor([-100, *LABELS[1:]], dtype=getattr(torch, dtype))
    for n, xi in ((9, 50.0), (6, 20.0)):  # the second call makes the size and xi symbolic
        rows = [
            torch.tensor(a[:n], dtype=torch.float32).requires_grad_() for a in (LOGITS, FEATURES)
        ]
        results = [function(*rows, labels[:n], xi) for function in (compiled, step)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(result, rows) for result in results))


def test_torch_vmap_gives_each_rows_gradient():
    torch = pytest.importorskip("torch")
    logits, features = torch.tensor(LOGITS, requires_grad=True), torch.tensor(FEATURES)
    labels = torch.tensor([-100, *LABELS[1:]])
    one_row = torch.func.grad(lambda z, f, y: objectosphere_loss(z[None], f[None], y[None]))
    objectosphere_loss(logits, features, labels, reduction="sum").backward()
    torch.testing.assert_close(torch.func.vmap(one_row)(logits, features, labels), logits.grad)


def test_torch_labels_are_never_read():
    torch = pytest.importorskip("torch")
    with torch.device("meta"):  # has no values, so whatever would make a GPU wait raises
        logits, labels = torch.empty(9, 4, dtype=torch.half), torch.empty(9, dtype=torch.long)
    assert objectosphere_loss(logits, logits, labels).device.type == "meta"
