"""The distance from a point to the affine hull of its nearest stored rows.

With G the Gram matrix of the rows' offsets from the point, the least squared distance is
``1 / sum(inverse(G))``. A ridge on G keeps the nearest point of the hull among the rows.
"""

import numpy as np

from .._arrays import Array
from .._detector.contract import State
from .._math import Namespace, Tensor
from .._math.indexing import take_rows, top_k

# csrc/hull.h has these too.
NEIGHBORS, LEAST_RIDGE = 16, 1e-6
# Up to this many groups, a product with all keys takes less time than gathering one group's.
FEW_GROUPS = 12


def padded_groups(tables: State, prefix: str) -> dict[str, Array]:
    """The searched rows in arrays of fixed shape, as ``squared_hull_distances`` reads them."""
    sizes, slots = tables[prefix + "sizes"], np.arange(tables[prefix + "sizes"].max())
    used = slots < sizes[:, None]
    places = (tables[prefix + "starts"][: len(sizes), None] + slots)[used]
    keys = np.zeros((*used.shape, tables[prefix + "keys"].shape[1]))
    keys[used] = tables[prefix + "keys"][places]
    # Products of offsets from a group's own mean keep their digits in float32.
    anchors = keys.sum(axis=1) / sizes[:, None]
    keys -= anchors[:, None]
    parts = {
        "rows": tables[prefix + "rows"][places],
        "starts": np.cumsum(sizes) - sizes,
        "sizes": sizes,
        "keys": keys,
        "anchors": anchors,
        "biases": np.where(used, -np.einsum("gsk,gsk->gs", keys, keys) / 2, -1e30),
    }
    return {prefix + name: array for name, array in parts.items()}


def _nearest_slots(
    xp: Namespace, state: State, prefix: str, keys: Tensor, groups: Tensor
) -> Tensor:
    stored = state[prefix + "keys"]
    count, slots, width = stored.shape
    keys = keys - xp.take(state[prefix + "anchors"], groups, axis=0)
    if count <= FEW_GROUPS:
        products = xp.reshape(xp.matmul(keys, xp.reshape(stored, (-1, width)).T), (-1, slots))
        firsts = (xp.cumulative_sum(xp.ones_like(groups)) - 1) * count
        products = xp.take(products, firsts + groups, axis=0)
    else:
        products = xp.matmul(xp.take(stored, groups, axis=0), keys[:, :, None])[:, :, 0]
    closeness = products + xp.take(state[prefix + "biases"], groups, axis=0)
    return top_k(xp, closeness, min(NEIGHBORS, slots))[1]


def squared_hull_distances(
    xp: Namespace, state: State, prefix: str, white: Tensor, keys: Tensor, groups: Tensor
) -> Tensor:
    """(n,): from each whitened point, with its key, to the hull of its group's nearest rows."""
    slots = _nearest_slots(xp, state, prefix, keys, groups)
    k = min(NEIGHBORS, state[prefix + "keys"].shape[1])
    used = slots < xp.take(state[prefix + "sizes"], groups, axis=0)[:, None]
    places = xp.take(state[prefix + "starts"], groups, axis=0)[:, None] + xp.where(used, slots, 0)
    offsets = take_rows(xp, state[prefix + "rows"], places) - white[:, None, :]
    # The batch goes last, so that each step below works on long runs of memory.
    gram = xp.permute_dims(xp.matmul(offsets, xp.matrix_transpose(offsets)), (1, 2, 0))
    ones = xp.astype(used, white.dtype).T
    gram = gram * ones[:, None, :] * ones[None, :, :]
    identity = state["identity"][:k, :k, None]
    mean_square = xp.sum(gram * identity, axis=(0, 1)) / xp.sum(ones, axis=0)
    ridge = state[prefix + "ridge"] * mean_square + LEAST_RIDGE
    # Eliminating G from [[G, 1], [1, 0]] leaves -sum(inverse(G)). ONNX has no solver.
    system = xp.concat([gram + ridge * identity, ones[:, None, :]], axis=1)
    border = xp.concat([ones, xp.zeros_like(ones[:1, :])], axis=0)
    system = xp.concat([system, border[None, :, :]], axis=0)
    for _ in range(k):
        factors = system[1:, :1, :] / system[:1, :1, :]
        system = system[1:, 1:, :] - factors * system[:1, 1:, :]
    return -1 / system[0, 0, :]
