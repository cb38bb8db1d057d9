"""Guan & Lu's (2022) Table 3, beside the default and the baselines. See docs/results.md."""
