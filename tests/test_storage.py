import copy
import errno
import io
import os
import pickle
import re
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import KINDS, VERSION_2_KINDS, build, scores_of
from numpy.testing import assert_allclose, assert_array_equal

import libmr

VERSION_1 = Path(__file__).parent / "data" / "version1"


def stored_arrays(kind):
    return dict(np.load(VERSION_1 / f"{kind}.npz"))


@pytest.mark.parametrize("kind", VERSION_2_KINDS)
def test_round_trips(kind, tmp_path):
    model = build(kind)
    model.save(tmp_path / "no extension")
    assert os.listdir(tmp_path) == ["no extension"]
    assert all(a.dtype != object for a in np.load(tmp_path / "no extension").values())
    loaded = libmr.load(tmp_path / "no extension")
    for twin in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(twin) is type(model)
        assert not isinstance(model, libmr.Detector) or twin.get_params() == model.get_params()
        assert_array_equal(scores_of(twin), scores_of(model))


@pytest.mark.parametrize(
    ("version", "kind"), [(1, kind) for kind in KINDS] + [(2, kind) for kind in VERSION_2_KINDS]
)
def test_recorded_files_and_pickles_score_the_same(version, kind):
    folder = VERSION_1.with_name(f"version{version}")
    expected = np.load(folder / "scores.npz")[kind]
    pickled = pickle.loads((folder / f"{kind}.pickle").read_bytes())
    for model in (libmr.load(folder / f"{kind}.npz"), pickled):
        assert_allclose(scores_of(model), expected, rtol=1e-9, atol=1e-9)


def test_version_1_detectors_keep_their_own_settings():
    for kind, expected in {
        "OpenMax": {"offset": 0, "threshold": 0},
        "EVM": {"threshold": 0.5},
    }.items():
        pickled = pickle.loads((VERSION_1 / f"{kind}.pickle").read_bytes())
        for model in (libmr.load(VERSION_1 / f"{kind}.npz"), pickled):
            assert expected.items() <= model.get_params().items()


@pytest.mark.parametrize("kind", KINDS)
def test_a_version_1_model_saves_in_version_2(kind):
    file, model = io.BytesIO(), libmr.load(VERSION_1 / f"{kind}.npz")
    model.save(file)
    assert_array_equal(scores_of(libmr.load(file)), scores_of(model))


@pytest.mark.parametrize("version", [1, 2])
def test_no_flipped_bit_of_the_directory_hides_an_entry(version):
    file = io.BytesIO((VERSION_1 / "MaxSoftmax.npz").read_bytes() if version == 1 else b"")
    if version == 2:
        build("MaxSoftmax").save(file)
    original, threshold = file.getvalue(), libmr.load(file).threshold_
    for entry in re.finditer(b"PK\1\2", original):
        for bit in range(8 * 28, 8 * 34):  # the lengths of its name, extra field and comment
            damaged = bytearray(original)
            damaged[entry.start() + bit // 8] ^= 1 << bit % 8
            with suppress(ValueError):
                assert getattr(libmr.load(io.BytesIO(damaged)), "threshold_", None) == threshold


def test_a_missing_or_changed_entry_is_refused(tmp_path):
    build("OpenMax").save(tmp_path / "good.npz")
    arrays = dict(np.load(tmp_path / "good.npz"))
    for name, array in arrays.items():
        changed = array.copy()
        changed.reshape(-1).view("u1")[0] ^= 1
        for wrong in ({n: a for n, a in arrays.items() if n != name}, arrays | {name: changed}):
            np.savez(tmp_path / "bad.npz", **wrong)
            with pytest.raises(ValueError, match="bad.npz"):
                libmr.load(tmp_path / "bad.npz")


def test_a_read_only_file_is_not_replaced(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    (tmp_path / "model").chmod(0o444)
    with pytest.raises(PermissionError):
        build("Weibull").save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_labels_and_failed_fits_survive():
    fits, detector = (libmr.load(VERSION_1 / f"{kind}.npz") for kind in ("Weibull", "OpenMax"))
    assert fits.groups.tolist() == ["a", "b", "é"]
    assert fits.is_valid.tolist() == [True, True, False]
    assert detector.classes_.tolist() == ["a", "b", "é"]
    assert detector.unknown_label == "?"


def test_an_unfitted_detector_pickles():
    assert pickle.loads(pickle.dumps(libmr.OpenMax(alpha=2))).alpha == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"libmr_format": 3}, "version 3, from a newer"),
        ({"kind": "Oracle"}, "newer"),
        ({"means": np.zeros((1, 4, 6))}, "means has shape"),
        ({"means": np.full((1, 3, 6), np.nan)}, "means is not finite"),
        ({"rank_weights": np.ones(4)}, "more rank weights"),
        ({"fits": -np.ones((1, 3, 10))}, "inconsistent"),
        ({"classes": [2, 1, 0]}, "sorted"),
        ({"row_shape": [10**12]}, "classes has shape"),
        ({"params": '{"__class__": 1}'}, "no parameter"),
        ({"params": "[" * 100_000}, "damaged"),
        ({"threshold": np.array(print)}, "pickled"),
    ],
)
def test_inconsistent_files(changes, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **stored_arrays("OpenMax") | changes)
    with pytest.raises(ValueError, match=f"bad.npz.*{message}"):
        libmr.load(tmp_path / "bad.npz")


@pytest.mark.parametrize("kind", KINDS)
def test_every_array_is_checked(kind, tmp_path):
    arrays = stored_arrays(kind)
    for name, array in arrays.items():
        for wrong in (array[None, None], np.zeros(array.shape, complex)):
            if (kind, name) == ("Weibull", "fits") and wrong.dtype != complex:
                wrong = array[..., :-1]
            np.savez(tmp_path / "bad.npz", **arrays | {name: wrong})
            with pytest.raises(ValueError, match="bad.npz"):
                libmr.load(tmp_path / "bad.npz")


def test_foreign_files(tmp_path):
    np.savez(tmp_path / "other.npz", x=np.zeros(3))
    np.save(tmp_path / "array.npy", np.zeros(3))
    (tmp_path / "pickle").write_bytes(pickle.dumps(build("OpenMax")))
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a libmr model"):
            libmr.load(path)
    with pytest.raises(FileNotFoundError):
        libmr.load(tmp_path / "absent")


def test_huge_claims_are_refused_before_allocation(tmp_path):
    arrays = stored_arrays("Weibull")
    np.savez_compressed(tmp_path / "bomb.npz", **arrays | {"fits": np.zeros((10**6, 10))})
    del arrays["fits"]
    np.savez(tmp_path / "liar.npz", **arrays)
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**11, 10)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "liar.npz", "a") as archive:
        archive.writestr("fits.npy", header.getvalue())
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="claims"):
            libmr.load(path)


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_damaged_files(kind, tmp_path_factory, data):
    original, path = (VERSION_1 / f"{kind}.npz").read_bytes(), tmp_path_factory.mktemp("m") / "m"
    place = data.draw(st.integers(0, len(original) - 1))
    path.write_bytes(original[:place])
    with pytest.raises(ValueError, match="truncated"):
        libmr.load(path)
    path.write_bytes(original[:place] + bytes([original[place] ^ 255]) + original[place + 1 :])
    try:
        model = libmr.load(path)
    except ValueError:
        return
    assert_array_equal(scores_of(model), scores_of(libmr.load(VERSION_1 / f"{kind}.npz")))


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        build("Weibull").save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_process_that_dies_leaves_the_old_file(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    script = "import libmr, os; os.fsync = lambda _: os._exit(9); libmr.Weibull(1, 1).save('model')"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert (tmp_path / "model").read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix", reason="POSIX links and modes")
def test_a_save_keeps_links_and_permissions(tmp_path):
    (tmp_path / "model").touch(0o600)
    (tmp_path / "link").symlink_to("model")
    libmr.Weibull(2, 1).save(tmp_path / "link")
    assert libmr.load(tmp_path / "model").shape == 2
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
