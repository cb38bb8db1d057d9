"""Guan & Lu's (2022) Table 2: their "test bound" and error in percent, by the number of swaps."""

from benchmarks.report import Row

PUBLISHED: dict[str, dict[int, tuple[float | None, float]]] = {
    "Catoni": {100: (0.093, 1.545), 200: (0.128, 1.889), 300: (0.210, 2.433)},
    "kl": {100: (0.119, 1.746), 200: (0.189, 2.594), 300: (0.359, 2.993)},
    "Amit & Meir": {100: (0.126, 1.587), 200: (0.197, 1.948), 300: (0.270, 2.630)},
    "Seeger": {100: (0.133, 1.629), 200: (0.285, 1.972), 300: (0.408, 2.523)},
    "Pentina & Lampert": {100: (0.190, 1.939), 200: (0.240, 2.631), 300: (0.334, 3.767)},
    "Rothfuss et al.": {100: (0.174, 1.921), 200: (0.224, 2.634), 300: (0.318, 3.754)},
    "variational Bayes": {100: (None, 1.606), 200: (None, 1.962), 300: (None, 2.649)},
    "MAML": {100: (None, 1.876), 200: (None, 2.241), 300: (None, 2.788)},
}


def published_rows(setting: str, method: str, swaps: int) -> list[Row]:
    """The published figures of a method, as fractions, to stand beside ours."""
    if method not in PUBLISHED:
        return []
    bound, percent = PUBLISHED[method][swaps]
    figures = ("published_test_bound", bound, 3), ("published_error", round(percent / 100, 5), 4)
    return [
        {"setting": setting, "method": method, "metric": name, "value": value, "decimals": decimals}
        for name, value, decimals in figures
        if value is not None
    ]
