"""Reads MNIST-style and Omniglot images as float32 tensors of shape (n, 1, 28, 28)."""

import gzip
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage


def as_tensor(pixels: np.ndarray) -> torch.Tensor:
    return torch.tensor(pixels.reshape(-1, 1, 28, 28), dtype=torch.float32) / 255


def read_idx(
    folder: Path, part: str, limit: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The images and labels of MNIST or Fashion-MNIST. ``part`` is "train" or "t10k"."""

    def content(name: str, header: int) -> np.ndarray:
        packed = (folder / f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    pixels = content("images-idx3", 16).reshape(-1, 28 * 28)
    return as_tensor(pixels[:limit]), torch.tensor(content("labels-idx1", 8)[:limit]).long()


def like_mnist(drawing: Image.Image) -> np.ndarray:
    """Thick white strokes in a 20-pixel box, with their centre of mass in the middle of 28."""
    strokes = ImageOps.invert(drawing.convert("L"))
    strokes = ImageOps.expand(strokes.crop(strokes.getbbox()), 8)
    strokes = strokes.filter(ImageFilter.MaxFilter(max(strokes.size) // 28 * 2 + 1))
    boxed = ImageOps.pad(strokes.crop(strokes.getbbox()), (20, 20), Image.Resampling.LANCZOS)
    pixels = np.pad(np.asarray(boxed), 4)
    return ndimage.shift(pixels, np.round(13.5 - np.array(ndimage.center_of_mass(pixels))), order=0)


def read_omniglot(
    folder: Path, alphabets: Collection[str], limit: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The drawings of these alphabets, each once, and a number for each one's character."""
    drawings = {}
    for path in sorted(folder.glob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            for name in sorted(archive.namelist()):
                key = tuple(name.split("/")[1:])
                wanted = name.endswith(".png") and key[0] in alphabets and key not in drawings
                if wanted and len(drawings) != limit:
                    drawings[key] = like_mnist(Image.open(archive.open(name)))
    if not drawings:
        raise FileNotFoundError(f"no archive in {folder} holds {', '.join(alphabets)}")
    _, characters = np.unique(["/".join(key[:2]) for key in drawings], return_inverse=True)
    return as_tensor(np.stack(list(drawings.values()))), torch.tensor(characters)
