"""Guarantees on a trained learner's risk and coverage, computed in float64 on the host.

docs/certificates.md and docs/calibration.md say which to use when.
"""

from pacjax.certificates.calibrated import Calibrated, calibrate
from pacjax.certificates.calibration import Calibration
from pacjax.certificates.certificate import Certificate
from pacjax.certificates.covers import Cover, cover_graph, cover_groups, cover_window
from pacjax.certificates.facts import Facts
from pacjax.certificates.held_out import certify
from pacjax.certificates.intervals import Intervals, LabelSets
from pacjax.certificates.mean_bounds import clopper_pearson, held_out_betting, held_out_kl
from pacjax.certificates.new_task import certify_task
from pacjax.certificates.planning import Plan, plan
from pacjax.certificates.training_tasks import certify_nested, certify_queries

__all__ = [
    "Calibrated",
    "Calibration",
    "Certificate",
    "Cover",
    "Facts",
    "Intervals",
    "LabelSets",
    "Plan",
    "calibrate",
    "certify",
    "certify_nested",
    "certify_queries",
    "certify_task",
    "clopper_pearson",
    "cover_graph",
    "cover_groups",
    "cover_window",
    "held_out_betting",
    "held_out_kl",
    "plan",
]
