"""Each standard method against a slow, literal reading of its paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import BASELINES, network
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from tail_oracles import fit_tail

import libmr
from libmr import baselines
from libmr._math.statistics import ClassStatistics
from libmr.baselines.postmax import fit_pareto
from libmr.toy import Activations

WEIGHT = np.random.default_rng(0).normal(size=(5, 24)) / 20
WEIGHT += np.array(
    [
        np.maximum(np.hstack([f, -f]), 0).mean(0)
        for f in network().features.reshape(-1, 5, 12).swapaxes(0, 1)
    ]
)
BIAS = np.linspace(-1, 1, 5)


def rectified(n, seed, unknown=0.0):
    """Activations after a ReLU and a linear layer with a bias."""
    _, y, features = network(n, seed=seed, unknown=unknown)
    features = np.maximum(np.hstack([features, -features]), 0)
    return Activations(features @ WEIGHT.T + BIAS, y, features)


TRAIN, TEST = rectified(700, 0), rectified(80, 1, 0.4)
L, Y, F = TRAIN
CORRECT = L.argmax(axis=1) == Y


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def gen(z, x, gamma=0.1, top=None):
    p = np.sort(softmax(z))[::-1][:top].clip(1e-7, 1 - 1e-7)
    return -np.sum(p**gamma * (1 - p) ** gamma)


def mahalanobis(z, x, normalize=False, relative=False):
    train, x = (unit(F), unit(x)) if normalize else (F, x)
    means = np.array([train[c == Y].mean(axis=0) for c in range(5)])
    precision = np.linalg.inv(np.cov((train - means[Y]).T, bias=True))
    nearest = min((x - mean) @ precision @ (x - mean) for mean in means)
    offset = x - train.mean(axis=0)
    return relative * offset @ np.linalg.solve(np.cov(train.T, bias=True), offset) - nearest


def vim(z, x, dimensions=12):
    origin = -np.linalg.pinv(WEIGHT) @ BIAS
    rest = np.linalg.svd(F - origin, full_matrices=False)[2][dimensions:].T
    alpha = L.max(axis=1).sum() / np.linalg.norm((F - origin) @ rest, axis=1).sum()
    return logsumexp(z) - alpha * np.linalg.norm((x - origin) @ rest)


def scale(z, x, quantile=0.65):
    top = np.sort(x)[round(len(x) * quantile) :]
    return logsumexp(WEIGHT @ (x * np.exp(x.sum() / top.sum())) + BIAS)


def fdbd(z, x):
    c = z.argmax()
    gaps = [(z[c] - z[j]) / np.linalg.norm(WEIGHT[c] - WEIGHT[j]) for j in range(5) if j != c]
    return np.mean(gaps) / np.linalg.norm(x - F.mean(axis=0))


def ghost(z, x):
    own = F[CORRECT & (z.argmax() == Y)]
    spreads = own.std(axis=0, ddof=1)
    means = np.array([F[CORRECT & (c == Y)].mean(axis=0) for c in range(5)])
    pooled = np.sqrt(np.mean((F - means[Y])[CORRECT] ** 2, axis=0))
    return z.max() / np.sum(np.abs(x - own.mean(axis=0)) / np.where(spreads > 0, spreads, pooled))


def pisvm(z, x, tailsize=0.5):
    own = L[z.argmax() == Y, z.argmax()]
    count = tailsize if tailsize > 1 else round(tailsize * len(own))
    return 1 - fit_tail(own, count, sign=-1, translate="auto").cdf(z.max())


LITERAL = {
    "MaxLogit": lambda z, x: z.max(),
    "Energy": lambda z, x, temperature=1: temperature * logsumexp(z / temperature),
    "GEN": gen,
    "Mahalanobis": mahalanobis,
    "RelativeMahalanobis": lambda z, x, **options: mahalanobis(z, x, relative=True, **options),
    "KNN": lambda z, x, k=50: -np.sort(cdist([unit(x)], unit(F))[0])[:k][-1],
    "NNGuide": lambda z, x, k=10: (
        logsumexp(z) * np.sort(unit(F) @ unit(x) * logsumexp(L, axis=1))[-k:].mean()
    ),
    "ViM": vim,
    "ReAct": lambda z, x, quantile=0.9: logsumexp(
        WEIGHT @ np.minimum(x, np.quantile(F, quantile)) + BIAS
    ),
    "SCALE": scale,
    "FDBD": fdbd,
    "NCI": lambda z, x, alpha=0: unit(x - F.mean(0)) @ WEIGHT[z.argmax()] + alpha * abs(x).sum(),
    "GHOST": ghost,
    "PISVM": pisvm,
}
SETTINGS = [
    ("Energy", {"temperature": 3}),
    ("GEN", {"gamma": 0.5, "top": 3}),
    ("Mahalanobis", {"normalize": True}),
    ("RelativeMahalanobis", {"normalize": True}),
    ("KNN", {"k": 1}),
    ("KNN", {"k": 5000}),
    ("NNGuide", {"k": 5000}),
    ("ViM", {"dimensions": 3}),
    ("ReAct", {"quantile": 0.5}),
    ("SCALE", {"quantile": 0.85}),
    ("NCI", {"alpha": 0.1}),
    ("PISVM", {"tailsize": 30}),
]


@pytest.mark.usefixtures("target", "small_blocks")
@pytest.mark.parametrize(("name", "options"), [(name, {}) for name in LITERAL] + SETTINGS, ids=str)
def test_agrees_with_its_paper(name, options, monkeypatch):
    monkeypatch.setattr("libmr._math.products.STRIP", 32)
    expected = [LITERAL[name](z, x, **options) for z, x in zip(TEST.logits, TEST.features)]
    for head in (None, (WEIGHT, BIAS)):
        detector = baselines.standard(head)[name].set_params(**options).fit(*TRAIN)
        for dtype, tolerance in (("f8", 1e-8), ("f4", 1e-4)):
            test = TEST.logits.astype(dtype), TEST.features.astype(dtype)
            scores = detector.score_samples(*test)
            if name == "PISVM":
                scores = np.exp(-np.exp(np.sinh(-scores)))
            assert_allclose(scores, expected, rtol=tolerance, atol=tolerance)
            assert_array_equal(detector.predict(*test, reject=False), TEST.logits.argmax(axis=1))


def test_postmax_is_a_pareto_cdf_that_stays_in_order_beyond_its_support():
    seen, new = (z.max(1) / np.linalg.norm(x, axis=1) for z, _, x in (TRAIN, TEST))
    seen = seen[CORRECT]
    shape, scale = fit_pareto(seen - seen.min())
    detector = baselines.PostMax().fit(*TRAIN)
    scores = detector.score_samples(TEST.logits, TEST.features)
    assert_allclose(
        scores.clip(0, 1), stats.genpareto.cdf(new, shape, seen.min(), scale), rtol=1e-9
    )
    gains = np.geomspace(0.01, 100, 50)[:, None]
    assert (np.diff(detector.score_samples(gains * L[0], F[[0] * 50])) > 0).all()


@pytest.mark.parametrize("shape", [-0.7, -0.1, 0.0, 0.6])
def test_the_pareto_fit_is_the_most_likely(shape):
    x = stats.genpareto.rvs(shape, scale=3, size=2000, random_state=0)
    expected = stats.genpareto.fit(x, floc=0)
    assert_allclose(fit_pareto(x), expected[::2], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("case", ["dead features", "more features than rows", "one row of a class"])
def test_awkward_training_data(name, case):
    train, test, weight = TRAIN, rectified(600, 1, 0.4), WEIGHT
    if case == "one row of a class":
        train = train._make(array[(Y > 0) | (np.arange(700) == 0)] for array in train)
        test = test._make(array[test.labels != 0] for array in test)
    else:
        copies, rows = (1, 700) if case == "dead features" else (10, 200)

        def widen(array):
            return np.pad(np.tile(array, copies), [(0, 0), (0, 8)])

        train, test = (data._replace(features=widen(data.features)) for data in (train, test))
        train, weight = train._make(array[:rows] for array in train), widen(WEIGHT) / copies
    detector = baselines.standard((weight, BIAS))[name]
    if name == "KNN":  # its default is for classes of more rows than these
        assert np.isfinite(detector.fit(*train).score_samples(test[0], test[2])).all()
        detector.set_params(k=10)
    scores = detector.fit(*train).score_samples(test[0], test[2])
    plain = BASELINES[name]().fit(*TRAIN).score_samples(test[0], test[2][:, :24])
    assert np.isfinite(scores).all()
    assert libmr.metrics.auroc(test.labels, scores) > libmr.metrics.auroc(test.labels, plain) - 0.1


@pytest.mark.parametrize("name", ["NNGuide", "GHOST", "PostMax"])
def test_negative_logits_do_not_reverse_a_ratio(name):
    test = rectified(600, 1, 0.4)
    plain, lowered = (
        libmr.metrics.auroc(
            test.labels,
            BASELINES[name]().fit(L - drop, Y, F).score_samples(test[0] - drop, test[2]),
        )
        for drop in (0, 100)
    )
    assert lowered > plain - 0.05


@pytest.mark.parametrize(
    ("train", "head", "message"),
    [
        (TRAIN._make(array[:20] for array in TRAIN), None, "from 20 rows of 24 features"),
        (TRAIN._replace(features=np.tanh(3 * F)), None, "not linear in features"),
        (TRAIN, (WEIGHT.T, BIAS), r"weight of shape \(5, 24\)"),
        (TRAIN, (WEIGHT[::-1], BIAS), "is not X"),
    ],
)
def test_a_head_that_cannot_be_right(train, head, message):
    with pytest.raises(ValueError, match=message):
        baselines.ReAct(head=head).fit(*train)


def test_a_given_head_is_saved(tmp_path):
    baselines.FDBD(head=(WEIGHT, BIAS)).fit(*TRAIN).save(tmp_path / "model")
    np.testing.assert_equal(libmr.load(tmp_path / "model").head, (WEIGHT, BIAS))


@pytest.mark.parametrize(
    "name", ["KNN", "NNGuide", "Mahalanobis", "RelativeMahalanobis", "ViM", "GHOST"]
)
def test_calibrating_on_training_rows_is_refused(name):
    with pytest.raises(ValueError, match="are training rows"):
        BASELINES[name]().fit(L[:400], Y[:400], F[:400]).calibrate(L[:400], F[:400])


@pytest.mark.parametrize("spread", ["pooled", "diagonal"])
def test_class_statistics_merge(spread):
    rows, codes = F + 1e6, np.where(np.arange(700) % 7 == 0, -1, np.sort(Y))
    parts = [
        ClassStatistics.of(rows[s], codes[s], 5, spread) for s in np.split(np.arange(700), [1, 300])
    ]
    merged = parts[0].merge(parts[1]).merge(parts[2])
    groups = [F[codes == c] for c in range(5)]
    assert_allclose(merged.means - 1e6, [group.mean(axis=0) for group in groups], rtol=0, atol=1e-8)
    scatters = [len(group) * np.cov(group.T, bias=True) for group in groups]
    expected = sum(scatters) if spread == "pooled" else list(map(np.diag, scatters))
    assert_allclose(merged.scatter, expected, rtol=0, atol=1e-6)
