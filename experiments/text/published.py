"""Table 7 of Ding et al. (2021): accuracy in % with BERT-base, meta-trained in full."""

_METHODS, _SHOTS = ("MAML", "BMAML", "PACOH", "PACMAML"), (4, 8, 16)
_TABLE = """
conll              63.0 74.1 81.6  61.0 68.0 77.9  62.1 74.9 83.0  68.8 79.5 84.5
restaurant         51.3 69.1 78.7  47.5 64.2 72.2  55.9 71.8 78.1  60.6 70.9 80.0
airline            60.1 64.7 68.4  53.0 67.4 66.7  60.1 65.0 69.6  60.5 65.4 69.9
disaster           56.3 61.5 67.7  58.7 64.1 69.4  58.7 64.1 71.3  63.3 63.9 71.1
emotion            13.7 15.8 16.7  13.9 14.6 15.6  13.8 15.0 17.2  13.7 15.8 16.8
political_bias     58.0 60.7 64.6  58.0 61.0 63.5  58.8 62.1 63.8  59.9 62.0 66.0
political_audience 52.2 56.1 56.5  54.9 55.9 56.9  53.1 56.0 60.0  53.4 56.0 59.6
political_message  18.9 22.3 24.3  17.4 19.3 21.6  19.2 22.3 24.9  19.3 22.6 25.5
rating_books       58.7 61.3 62.0  56.2 55.1 66.6  59.0 64.2 63.0  56.8 61.6 60.4
rating_dvd         49.5 53.2 54.7  53.7 51.8 57.2  53.7 54.7 55.4  52.4 56.0 60.0
rating_electronics 46.9 52.5 54.7  44.6 54.1 56.6  53.3 55.6 57.5  52.4 56.1 58.2
rating_kitchen     49.9 50.9 58.7  48.3 49.5 54.2  57.9 52.3 54.8  57.8 58.3 58.1
"""
_LINES = {task: figures for task, *figures in map(str.split, _TABLE.strip().splitlines())}

TASKS = tuple(_LINES)


def published_accuracy(task: str, method: str, shots: int) -> float | None:
    """As a fraction, if the table has the method."""
    if method not in _METHODS:
        return None
    return float(_LINES[task][len(_SHOTS) * _METHODS.index(method) + _SHOTS.index(shots)]) / 100
