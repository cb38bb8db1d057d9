"""Every task has a unit of its own, which its context's mean shows. The rest is `heavy_tailed`.

It is for a model that was fitted to series which were each divided by their own mean.
"""

from pacjax.core.arrays import namespace
from pacjax.mixed.departures import heavy_tailed
from pacjax.mixed.departures.interface import Departure, Evidence
from pacjax.mixed.priors import Arrays

_LEAST_UNIT = 1e-9


def _find(arrays: Arrays, evidence: Evidence) -> Departure:
    xp, mask = namespace(evidence.root), evidence.mask
    is_empty = ~mask.any(axis=-1, keepdims=True)
    own, usual = ((mask * abs(a)).sum(axis=-1, keepdims=True) for a in evidence[1:3])
    # Zeros are the same in every unit.
    unit = xp.where(own > _LEAST_UNIT * usual, own / (usual + is_empty), 1)
    found = heavy_tailed.DEPARTURES.find(arrays, evidence._replace(values=evidence.values / unit))
    # Without a context, the unit is as uncertain as it is large.
    unknown = is_empty * evidence.mean[..., :1] ** 2
    return found._replace(scale=found.scale * unit, level_variance=found.level_variance + unknown)


DEPARTURES = heavy_tailed.DEPARTURES._replace(find=_find)
