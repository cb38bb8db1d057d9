"""Ding et al.'s (2021) sinusoid study of the observed tasks' size. See docs/papers.md."""
