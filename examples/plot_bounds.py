"""Each bound against the tasks' number and size: `python examples/plot_bounds.py`."""

import jax
import numpy as np
from matplotlib.figure import Figure

from pacjax import bounds

NAMES = ["nested_kl", "nested_catoni", "guan_lu_kl", "guan_lu_catoni"]
NAMES += ["amit_meir_seeger", "amit_meir", "rothfuss", "pentina_lampert"]


@jax.jit
@jax.vmap
def curves(n: jax.Array, m: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    """The bounds with a KL, and the one on held-out tasks."""
    seen = bounds.Observed(empirical_risk=0.05, task_kl=2, task_size=m, hyper_kl=5, num_tasks=n)
    found = [getattr(bounds, name)(seen, delta=0.05) for name in NAMES]
    found.append(bounds.ding(seen, delta=0.05, lam=8 * n**0.5, beta=5 * m**0.5))
    found.append(bounds.query_kl(0.05, hyper_kl=5, num_tasks=n, delta=0.05))
    return [bound.value for bound in found], bounds.kl_inverse(0.05, np.log(20) / n)


counts, fixed = np.geomspace(5, 1e5, 80).round(), np.ones(80)
panels = (
    ("tasks n, with m = 100", counts, 100 * fixed),
    ("rows m, with n = 1,000", 1000 * fixed, counts),
)
figure = Figure(figsize=(10, 4.2), layout="constrained")
for axes, (label, n, m) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
    values, held_out = curves(n, m)
    for name, value in zip([*NAMES, "ding", "query_kl"], values, strict=True):
        axes.loglog(counts, value, label=name)
    axes.loglog(counts, held_out, "k", label="held_out_kl")
    axes.loglog(counts, 1 - 0.05 ** (1 / n), "k--", label="floor")
    axes.axhline(0.05, color="k", linestyle=":", label="measured risk")
    axes.set(xlabel=label, xlim=(5, 1e5), ylim=(0.04, 1))
    axes.set_yticks([0.05, 0.1, 0.2, 0.5, 1], ["0.05", "0.1", "0.2", "0.5", "1"])
    axes.minorticks_off()
figure.axes[0].set_ylabel("bound on the transfer risk")
figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
figure.savefig("bounds.png", dpi=110)
