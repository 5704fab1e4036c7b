"""The recognizers' evidence as the manual states it, in float64 and one row at a time."""

import numpy as np

HEIGHT = 8


def hull_distance(point, neighbors, ridge):
    """The least of |sum(w * offsets)|^2 + penalty * |w|^2 for weights that sum to 1."""
    offsets, k = neighbors - point, len(neighbors)
    penalty = ridge * np.mean(np.sum(offsets**2, axis=1)) + 1e-6
    design = np.vstack([offsets.T, np.sqrt(penalty) * np.eye(k)])
    # The last weight is 1 minus the others.
    free = np.linalg.lstsq(design[:, :-1] - design[:, -1:], -design[:, -1], rcond=None)[0]
    return np.linalg.norm(design @ np.append(free, 1 - free.sum()))


class Twin:
    """For classes of at most 512 distinct rows, and features that are all on one scale."""

    def __init__(self, features, y, usual_length, examples=None):
        self.usual_length, self.y = usual_length, y
        points = np.array([self.point(row) for row in features])
        (n, width), classes = points.shape, y.max() + 1
        self.center = points.mean(axis=0)
        self.points = points - self.center
        self.means = np.array([self.points[y == c].mean(axis=0) for c in range(classes)])
        residuals = self.points - self.means[y]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / (n - classes))
        variances, self.axes = variances[::-1].copy(), axes[:, ::-1]
        self.rank = min(width, 128, max(n // 16, 16))
        if self.rank < width:
            variances[self.rank :] = variances[self.rank :].mean()
        floor = 0.03 + 8 * width / n
        self.whitening = self.axes / np.sqrt((variances + floor * variances.mean()) / (1 + floor))
        self.variance = variances.sum()
        within = np.sum((residuals @ self.whitening) ** 2) / (n - classes)
        self.spread = within + np.sum((self.means[y] @ self.whitening) ** 2) / n
        self.examples = examples
        if examples is not None:
            self.examples = np.array([self.point(row) for row in examples]) - self.center

    def length(self, row):
        return np.hypot(np.linalg.norm(row) / self.usual_length, 0.01)

    def point(self, row):
        length = self.length(row)
        return np.append(row / self.usual_length / length, 0.7 * np.log(length))

    def to_hull(self, point, stored, ridge):
        gaps = np.linalg.norm((stored - point) @ self.axes[:, : min(32, self.rank)], axis=1)
        neighbors = stored[np.argsort(gaps)[:16]]
        return hull_distance(point @ self.whitening, neighbors @ self.whitening, ridge)

    def cosine(self, point, code):
        a, b = (np.append(v @ self.whitening, HEIGHT**0.5) for v in (point, self.means[code]))
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    def against(self, point, code, size_offsets):
        far = np.sqrt(np.sum((point @ self.whitening) ** 2) + self.spread)
        hull = np.log(self.to_hull(point, self.points[self.y == code], 0.1) / far)
        distance = np.log(np.sum((point - self.means[code]) ** 2) + 0.05 * self.variance) / 2
        return np.array([hull, distance, -self.cosine(point, code)]) - size_offsets[code]

    def evidence(self, row, logits, size_offsets):
        """The row's class and the evidence against it. ``logits`` may be None."""
        point = self.point(row) - self.center
        if logits is None:
            ranked = sorted(range(len(self.means)), key=lambda c: -self.cosine(point, c))
            halves = size_offsets / 2
            costs = {c: self.against(point, c, halves) @ [1, 0, 2] for c in ranked[:3]}
            code, ordered = min(costs, key=costs.get), sorted(costs.values())
            margins = [ordered[min(1, len(ordered) - 1)] - ordered[0]]
        else:
            code, rivals = np.argmax(logits), np.array([np.sort(logits)[-2], logits.mean()])
            margins = (logits[code] - rivals) / self.length(row)
        offset = (point - self.means[code]) @ self.whitening
        kinds = list(self.against(point, code, size_offsets))
        kinds += [-margin / np.sqrt(offset @ offset + 0.05 * len(point)) for margin in margins]
        if self.examples is not None:
            reach = np.sqrt(np.sum((point @ self.whitening) ** 2) + HEIGHT)
            near = self.to_hull(point, self.examples, 0.02)
            kinds.append(np.log(reach / near) + 0.2 * sum(kinds[:3]))
        return code, kinds
