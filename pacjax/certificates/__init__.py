"""Guarantees on a trained learner's risk, computed in float64 on the host."""

from pacjax.certificates.certificate import Certificate
from pacjax.certificates.held_out import certify
from pacjax.certificates.mean_bounds import clopper_pearson, held_out_betting, held_out_kl

__all__ = ["Certificate", "certify", "clopper_pearson", "held_out_betting", "held_out_kl"]
