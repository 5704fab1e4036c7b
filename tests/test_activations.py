"""libmr.torch.activations, on small models that are made on the spot."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import libmr

torch = pytest.importorskip("torch")
nn, data = torch.nn, torch.utils.data

from libmr.torch import activations  # noqa: E402

X = torch.randn(23, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(23) % 3
PAIRS = list(zip(X.split(5), Y.split(5)))


class Net(nn.Module):
    """``finish`` makes the output. The head is neither the last layer defined nor the last run."""

    def __init__(self, finish=lambda logits, other: logits):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.other, self.finish = nn.Linear(8, 3), nn.Linear(8, 2), finish
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.ReLU())

    def forward(self, x, shift=0):
        features = self.body(x + shift)
        return self.finish(self.head(features), self.other(features))


def check(rows, features, layer):
    weight, bias = (p.detach().float().flatten(1 if p.ndim > 1 else 0) for p in layer.parameters())
    assert_allclose(rows.features, features.detach(), rtol=1e-5, atol=1e-6)
    assert_allclose(rows.logits, (features @ weight.T + bias).detach(), rtol=1e-5, atol=1e-6)
    assert_array_equal(rows.head[0], weight)
    assert_array_equal(rows.head[1], bias)


def check_net(rows, net):
    check(rows, net.eval().body(X), net.head)


BATCHES = {
    "DataLoader": lambda: data.DataLoader(data.TensorDataset(X, Y), batch_size=11),
    "generator": lambda: iter(PAIRS),
    "two inputs": lambda: [(x - 1, torch.ones_like(x), y) for x, y in PAIRS],
    "dict": lambda: [{"shift": 1, "x": x - 1, "labels": y, "row": y} for x, y in PAIRS],
    "dict of other names": lambda: [{"image": x, "label": y, "path": ["a"]} for x, y in PAIRS],
    "dict and labels": lambda: [({"x": x}, y.tolist()) for x, y in PAIRS],
}


@pytest.mark.parametrize("form", BATCHES)
@pytest.mark.parametrize("on_disk", [False, True])
def test_batches(form, on_disk, tmp_path):
    rows = activations(net := Net(), BATCHES[form](), directory=tmp_path / "a" if on_disk else None)
    check_net(rows, net)
    assert_array_equal(rows.labels, Y)
    for name, array in zip(("logits", "labels", "features"), rows, strict=True):
        assert isinstance(array, np.memmap) == on_disk
        if on_disk:
            assert_array_equal(np.load(tmp_path / "a" / f"{name}.npy"), array)


def test_no_labels_and_text_labels(tmp_path):
    for batches in (X.split(5), data.DataLoader(data.TensorDataset(X), 5)):
        assert activations(Net(), batches).labels is None
    activations(Net(), X.split(5), directory=tmp_path / "none")
    assert {path.name for path in (tmp_path / "none").iterdir()} == {"logits.npy", "features.npy"}
    names = ["a" * (1 + row) for row in range(23)]
    rows = activations(Net(), data.DataLoader(list(zip(X, names)), 5), directory=tmp_path)
    assert rows.labels.tolist() == names


@pytest.mark.parametrize(
    "finish",
    [
        lambda logits, other: (logits, other),
        lambda logits, other: {"other": other, "logits": logits},
        lambda logits, other: logits.softmax(1),
        lambda logits, other: logits.log_softmax(1),
        lambda logits, other: logits.sigmoid_(),
    ],
)
def test_outputs(finish):
    check_net(activations(net := Net(finish), PAIRS), net)


def test_logits_that_are_not_the_layers_own_have_no_head():
    net = Net(lambda logits, other: logits / 2 + torch.arange(3))
    rows = activations(net, PAIRS)
    assert_allclose(rows.logits, net.eval()(X).detach(), rtol=1e-5, atol=1e-6)
    assert_allclose(rows.features, net.body(X).detach(), rtol=1e-5, atol=1e-6)
    assert rows.head is None

    class Cosine(nn.Linear):
        def forward(self, x):
            return nn.functional.normalize(x) @ nn.functional.normalize(self.weight).T

    assert activations(Cosine(4, 3), PAIRS).head is None


def test_two_heads_that_are_averaged():
    net = Net(lambda logits, other: (logits + other) / 2)
    net.other = nn.Linear(8, 3)
    rows = activations(net, PAIRS)
    assert_allclose(rows.features, net.eval().body(X).detach().repeat(1, 2), rtol=1e-5, atol=1e-6)
    for logits in (net(X).detach(), rows.features @ rows.head[0].T + rows.head[1]):
        assert_allclose(rows.logits, logits, rtol=1e-5, atol=1e-6)
    net.finish = torch.maximum
    with pytest.raises(ValueError, match="no single linear layer"):
        activations(net, PAIRS)


def test_a_named_head():
    net = Net(lambda logits, other: {"a": logits, "b": other})
    with pytest.raises(ValueError, match="head="):
        activations(net, PAIRS)
    check_net(activations(net, PAIRS, head="head"), net)
    check(activations(net, PAIRS, head=net.other), net.body(X), net.other)
    with pytest.raises(ValueError, match="head='fc' is not a part of the model"):
        activations(net, PAIRS, head="fc")


def test_a_convolution_as_the_head():
    model = nn.Sequential(nn.Conv2d(1, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 3, 1))
    images = X.reshape(-1, 1, 2, 2)
    check(activations(model, images.split(5)), model[:2](images).flatten(1), model[2])


def test_a_head_without_a_bias_in_half_precision():
    layer = nn.Linear(4, 3, bias=False).bfloat16()
    rows = activations(layer, [X.bfloat16()])
    assert rows.logits.dtype == rows.features.dtype == rows.head[0].dtype == np.float32
    assert_array_equal(rows.logits, layer(X.bfloat16()).detach().float())
    assert rows.head[1].tolist() == [0, 0, 0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda net: torch.compile(net, backend="eager")])
def test_wrapped_models(wrap):
    model = wrap(net := Net().eval())
    with torch.no_grad():
        model(X[:5])
    check_net(activations(model, BATCHES["dict"]()), net)


@pytest.mark.parametrize("family", ["Bert", "GPT2"])
def test_hugging_face_classifiers(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 9}
    config = getattr(transformers, f"{family}Config")(**sizes, num_labels=3, pad_token_id=0)
    model = getattr(transformers, f"{family}ForSequenceClassification")(config)
    mask = torch.arange(6) <= torch.arange(23)[:, None] % 6
    tokens = {"input_ids": torch.randint(1, 9, (23, 6)) * mask, "attention_mask": mask.long()}
    batches = [
        transformers.BatchEncoding({k: v[rows] for k, v in (tokens | {"labels": Y}).items()})
        for rows in torch.arange(23).split(5)
    ]
    rows = activations(model, batches)
    assert_array_equal(rows.labels, Y)
    for logits in (
        model.eval()(**tokens).logits.detach(),
        rows.features @ rows.head[0].T + rows.head[1],
    ):
        assert_allclose(rows.logits, logits, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("last", [PAIRS[0], (X[:, :2], Y), (X, Y[:2]), X])
def test_the_model_is_left_as_it_was(last, tmp_path):
    net = Net()
    net.body[2].eval()
    net.head.register_forward_hook(lambda *arguments: None)

    def state():
        modules = [(m.training, dict(m._forward_hooks)) for m in net.modules()]
        return modules, net.body[1].running_mean.tolist(), torch.is_grad_enabled()

    before = state()
    if last is PAIRS[0]:
        rows = activations(net, [*PAIRS, last], directory=tmp_path)
        assert not np.shares_memory(rows.head[0], net.head.weight.detach().numpy())
    else:
        with pytest.raises((RuntimeError, ValueError), match="shapes|labels"):
            activations(net, [*PAIRS, last], directory=tmp_path)
        assert not list(tmp_path.iterdir())
    assert state() == before


def test_files_are_never_replaced(tmp_path):
    (tmp_path / "labels.npy").write_text("mine")
    with pytest.raises(FileExistsError, match="a directory of its own"):
        activations(Net(), PAIRS, directory=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"labels.npy": "mine"}


def test_streaming_holds_few_batches(tmp_path):
    layer, batch = nn.Linear(1000, 3), torch.ones(50, 1000)
    written = []

    def loader():
        for _ in range(100):
            yield batch
            written.append((tmp_path / "features.npy").stat().st_size // batch.nbytes)

    tracemalloc.start()
    rows = activations(layer, loader(), directory=tmp_path, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.features.shape == (5000, 1000)
    assert written == list(range(1, 101))
    assert peak < 5 * batch.nbytes


def test_inputs_go_to_the_models_device():
    def stop(module, args, kwargs):
        raise InterruptedError(kwargs["x"].device.type)

    net = Net().to("meta")
    net.register_forward_pre_hook(stop, with_kwargs=True)
    with pytest.raises(InterruptedError, match="meta"):
        activations(net, BATCHES["dict"]())


@pytest.mark.parametrize(
    ("model", "batches", "message"),
    [
        (nn.Linear(4, 3), [], "no rows"),
        (nn.Linear(4, 3), X, "must yield batches"),
        (nn.Linear(4, 3), [(X, Y, Y)], "does not take 2 inputs"),
        (
            nn.Linear(4, 3),
            [{"a": X, "b": X}],
            r"keys \['a', 'b'\], but the model takes \['input'\]",
        ),
        (nn.Linear(4, 3), [X[:, None].expand(-1, 2, -1)], r"no logits of shape \(n, C\)"),
        (nn.ReLU(), PAIRS, "no single linear layer"),
        (np.negative, PAIRS, "must be a torch.nn.Module"),
    ],
)
def test_refusals(model, batches, message):
    with pytest.raises((TypeError, ValueError), match=message):
        activations(model, batches)


def test_progress(capsys):
    activations(Net(), PAIRS, progress=False)
    assert not capsys.readouterr().err
    activations(Net(), PAIRS)
    assert "5/5" in capsys.readouterr().err


def test_the_result_goes_straight_to_a_detector(tmp_path):
    layer = nn.Linear(8, 3, dtype=torch.float64)
    layer.load_state_dict({"weight": torch.eye(3, 8), "bias": torch.zeros(3)})
    toy = libmr.toy_activations()
    rows = activations(layer, [(torch.tensor(toy.features), toy.labels)], directory=tmp_path)
    found, expected = (libmr.MetaRecognizer().fit(*given) for given in (rows, toy))
    assert_array_equal(*(d.score_samples(toy.logits, toy.features) for d in (found, expected)))
