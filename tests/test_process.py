"""Import, threads, forks, signals and memory."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import DETECTORS, fitted, inputs, network

import libmr
from libmr import _blocks


@pytest.fixture
def python(tmp_path):
    def run(script, **environment):
        done = subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done.stdout.strip() if done.returncode == 0 else done.stderr

    return run


def test_import_is_light(python):
    heavy = "{'scipy', 'sklearn', 'torch', 'dask', 'matplotlib', 'tqdm', 'array_api_compat'}"
    assert python(f"import libmr, sys; print({heavy} & set(sys.modules))") == "set()"


def test_a_missing_core_is_explained(python, tmp_path):
    built = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(Path(libmr.__file__).parent, tmp_path / "libmr", ignore=built)
    assert "hides the installed package" in python("import libmr")


def test_the_target_can_be_chosen(python):
    last, script = libmr._core.available_targets()[-1], "import libmr; print(libmr.kernel_target())"
    assert python(script, LIBMR_TARGET=last) == last
    assert "this CPU runs only" in python(script, LIBMR_TARGET="avx9000")


def test_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpus = libmr.get_num_threads()
    for setting, expected in {"1": 1, "1,4": 1, "9999": cpus, "0": cpus, "many": cpus}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert libmr.get_num_threads() == expected
    libmr.set_num_threads(3)
    assert libmr.get_num_threads() == 3
    with pytest.raises(ValueError, match="at least 1"):
        libmr.set_num_threads(0)


def test_small_input_stays_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr(threading, "Thread", None)
    assert libmr.fit_high(np.random.default_rng(0).random((100, 1300))).is_valid.all()


@pytest.mark.usefixtures("small_blocks")
def test_threads_change_no_bit():
    values, results = np.random.default_rng(0).normal(size=(77, 130)), []
    for threads in (1, 5):
        libmr.set_num_threads(threads)
        row = values.ravel()
        fits = libmr.fit_high(values), libmr.fit_high(row), libmr.fit_high(row, groups=row > 0)
        results.append(np.hstack([fit.w_score(row[:, None]) for fit in fits]))
    assert_array_equal(*results)


@pytest.mark.parametrize("kind", DETECTORS)
def test_threads_share_a_model(kind):
    detector, tests = fitted(kind), [inputs(kind, network(2000, seed=s)) for s in range(16)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda test: detector.predict_proba(*test), tests))
    for test, result in zip(tests, results):
        np.testing.assert_allclose(result, detector.predict_proba(*test), rtol=0, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is only safe on Linux")
@pytest.mark.parametrize("company", ["numpy", "torch"])
def test_a_fork_after_threaded_work(python, company):
    pytest.importorskip(company)
    script = f"""
import multiprocessing, numpy as np, libmr, {company} as company
company.ones((500, 500)) @ company.ones((500, 500))
libmr.set_num_threads(2)
values = np.random.default_rng(0).random((3000, 1000))
def work(_):
    evm = libmr.EVM().fit(values[:300], np.arange(300) % 3)
    return libmr.fit_high(values).shape.sum() + evm.score_samples(values[:9]).sum()
expected = work(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(np.allclose(pool.map(work, range(2)), expected))
"""
    assert python(script) == "True"


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_fit_and_keeps_the_model(threads, monkeypatch):
    detector, long = fitted("OpenMax"), network(50_000, seed=1)
    before, kernel, calls = detector.means_, libmr._core.own_distances, []

    def interrupt(*arguments):
        calls.append(1)
        if len(calls) == 1000:
            signal.raise_signal(signal.SIGINT)
        if len(calls) >= 1000:
            time.sleep(0.001)  # as a block of real size would, let the main thread have the GIL
        return kernel(*arguments)

    libmr.set_num_threads(threads)
    monkeypatch.setattr(libmr._core, "own_distances", interrupt)
    # A shell starts background jobs with SIGINT ignored.
    usual, running = (
        signal.signal(signal.SIGINT, signal.default_int_handler),
        threading.active_count(),
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            detector.fit(long.logits, long.y)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert len(calls) < 50_000 * 69 / _blocks.tiles.BLOCK / 2
    assert threading.active_count() <= running
    assert_array_equal(detector.means_, before)


def test_a_result_too_large_for_memory_is_refused():
    huge = np.broadcast_to(1.0, (10**13, 5))
    for call in (
        lambda: libmr.Weibull(np.ones(10**6), 1.0).w_score(np.ones((10**7, 1))),
        lambda: libmr.fit_high(huge, 2),
        lambda: fitted("OpenMax").predict_proba(huge),
    ):
        with pytest.raises(MemoryError):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="needs untouched pages to be free")
def test_more_than_2_to_the_31_values():
    values = np.zeros(2**31 + 100, "i1")
    values[-30:] = np.arange(30)
    assert libmr.fit_high(values).shape == pytest.approx(libmr.fit_high(values[-30:]).shape)
