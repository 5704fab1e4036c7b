"""Runs each experiment on its tiny setting, with made-up images in the real formats."""

import gzip
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

pytest.importorskip("torch")

ROOT = Path(__file__).parents[1]


def stroke(rng, character, size, ink):
    """A line whose angle tells the character."""
    image = Image.new("L", (size, size), 255 - ink)
    tip = np.exp(0.3j * character) * rng.uniform(0.3, 0.4)
    ends = 0.5 + np.array([tip.real, tip.imag, -tip.real, -tip.imag])
    ImageDraw.Draw(image).line((size * ends).tolist(), fill=ink, width=3)
    return image


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    labels = (np.arange(600) % 10).astype("u1")
    for part in ("train", "t10k"):
        drawn = labels + (np.arange(600) % 47 == 0)  # so that the network makes some errors
        pixels = b"".join(stroke(rng, digit, 28, 255).tobytes() for digit in drawn)
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels))
        content = gzip.compress(bytes(8) + labels.tobytes())
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(content)
    with zipfile.ZipFile(folder / "alphabets.zip", "w") as archive:
        for alphabet in ("Latin", "Greek", "Sanskrit"):
            for number in range(200):
                png = io.BytesIO()
                stroke(rng, number % 5 + 0.5, 105, 0).save(png, "png")
                archive.writestr(
                    f"top/{alphabet}/character{number % 5}/{number}.png", png.getvalue()
                )
    return folder


def run(script, *arguments):
    command = [sys.executable, ROOT / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "method", "pictures"),
    [("objectosphere", "Scaled Objectosphere", 2), ("openmax_poster", "1-vs-Set", 1)],
)
def test_a_papers_experiment(name, method, pictures, images, tmp_path):
    tables = run(f"examples/experiments/{name}.py", images, images, "--tiny", "--out", tmp_path)
    assert f"| {method} |" in tables
    assert "nan" not in tables
    assert len(list(tmp_path.glob("*.png"))) == pictures


def test_other_networks_feed_the_accuracy_benchmark(images, tmp_path):
    run("examples/experiments/other_networks.py", *[images] * 3, "--tiny", "--out", tmp_path)
    files = sorted(tmp_path.glob("*.npz"))
    assert len(files) == 9
    assert run("benchmarks/accuracy.py", *files).count("| MetaRecognizer |") == 3
