"""Few-shot image classification: a certified Conv4, and the comparison of Ding et al. (2021)."""
