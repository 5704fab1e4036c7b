"""What ``plot`` and ``Report`` share of Matplotlib: axes, legends and OSCR curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import Array

# Matplotlib's default colours, after which a curve needs another dash to be told apart.
COLOURS = 10
DASHES = ("-", "--", ":", "-.")


def printable(name: Any, keep: str = "") -> str:
    """The name with control characters spelled out, as they break SVG, LaTeX and terminals."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in str(name))


def axes(ax: Any, size: tuple[float, float] | None = None) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError:
        raise ModuleNotFoundError("plots need Matplotlib: pip install matplotlib") from None
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def named(artist: Any, name: Any) -> Any:
    """Labels the artist with a user's name, which may look like one that Matplotlib hides."""
    artist.set_label(printable(name, keep="\n"))
    artist.libmr_named = True
    return artist


def legend(ax: Any, artists: list[Any], **options: Any) -> None:
    """Shows names as they are: Matplotlib would hide "_a" and typeset "$a$"."""
    artists = [
        artist
        for artist in artists
        if hasattr(artist, "libmr_named") or not artist.get_label().startswith("_")
    ]
    if not artists:
        return
    box = ax.legend(artists, ["?"] * len(artists), fontsize="small", **options)
    for text, artist in zip(box.get_texts(), artists):
        text.set(text=artist.get_label(), parse_math=False, usetex=False)


def draw_curves(curves: Mapping[Any, tuple[Array, ...]], ax: Any) -> Any:
    ax = axes(ax, (8.5, 5) if len(curves) > COLOURS else None)
    least = ax.get_xlim()[0] if ax.get_xscale() == "log" else 0.1
    for name, (fpr, ccr, _) in curves.items():
        # Steps, because no threshold reaches the points between two of the curve's.
        corner = np.append(True, ccr[1:] != ccr[:-1])
        corner[-1] = True
        dash = DASHES[len(ax.lines) // COLOURS % len(DASHES)]
        (line,) = ax.step(fpr[corner].clip(1e-12), ccr[corner], where="post", linestyle=dash)
        if name is not None:
            named(line, name)
        least = min(least, fpr[np.searchsorted(fpr, 0, side="right")])
    ax.set(xscale="log", xlim=(least, 1), ylim=(0, 1.02))
    ax.set(xlabel="false positive rate", ylabel="correct classification rate")
    ax.grid(True, alpha=0.3)
    if len(ax.lines) > COLOURS:  # so long a legend would cover the curves
        legend(ax, list(ax.lines), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    else:
        legend(ax, list(ax.lines), loc="best")
    return ax
