"""Every case of tests/data/bound_values.json, in float64, at that file's tolerance.

The file alone drives the test. `PRODUCT` only translates its names into ours.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax
from pacjax import bounds, certificates, inference
from tests.lookup import Lookup
from tests.quadratic import quadratic_gradients
from tests.support import KEY, REFERENCE, assert_matches_reference


def meta(bound, *, kl_hyper, **inputs):
    """Call a bound on the transfer risk with the file's names."""
    sizes = inputs.pop("sizes") if "sizes" in inputs else np.full(inputs.pop("n"), inputs.pop("m"))
    risk = inputs.pop("emp_risks" if "emp_risks" in inputs else "emp_risk")
    kl = inputs.pop("kl_tasks") if "kl_tasks" in inputs else inputs.pop("kl_task_sum") / len(sizes)
    observed = bounds.Observed(empirical_risk=risk, task_kl=kl, task_size=sizes, hyper_kl=kl_hyper)
    return bound(observed, **inputs)


def value_of(bound):
    return lambda **inputs: meta(bound, **inputs).value


def levels_of(bound):
    def levels(**inputs):
        result = meta(bound, **inputs)
        return {"multi_task": result.empirical + result.task, "bound": result.value}

    return levels


def single_task(emp_risk, kl, m, delta, c):
    constants = dict.fromkeys(("kl_xi", "kl_maurer", "pinsker", "refined_pinsker"), ())
    constants |= dict.fromkeys(("catoni_exact", "catoni_linear"), (("c", c),))
    return {
        name: getattr(bounds, name)(emp_risk, kl, num_samples=m, delta=delta, **dict(extra))
        for name, extra in constants.items()
    }


def ding(var_task, scale_task, var_env, scale_env, **inputs):
    inputs["task_tail"] = bounds.Tail(var_task, scale_task)
    inputs["environment_tail"] = bounds.Tail(var_env, scale_env)
    nothing = dict.fromkeys(("emp_risk", "kl_hyper", "kl_task_sum", "shift"), 0)
    return {
        "constant": meta(bounds.ding, **inputs | nothing).value,
        "bound": meta(bounds.ding, **inputs).value,
        "tau": bounds.ding_weight(
            num_tasks=len(inputs["sizes"]), lam=inputs["lam"], beta=inputs["beta"]
        ),
    }


def guan_lu_gibbs(log_z_sum, kl_hyper, n, m, delta, c1):
    bound = bounds.guan_lu_gibbs(
        log_z_sum, hyper_kl=kl_hyper, num_tasks=n, task_size=m, delta=delta, c1=c1
    )
    return {"bound": bound.value, "tau": bounds.guan_lu_gibbs_weight(task_size=m, c1=c1)}


def query_kl(emp_risk, kl_hyper, n, delta):
    return bounds.query_kl(emp_risk, hyper_kl=kl_hyper, num_tasks=n, delta=delta).value


def query_kl_monte_carlo(mc_risk, draws, delta, delta_mc, **inputs):
    risk = bounds.monte_carlo_risk(mc_risk, num_draws=draws, delta=delta_mc)
    return query_kl(risk, delta=delta - delta_mc, **inputs)


class FirstColumn(nn.Module):
    def __call__(self, x):
        return x[:, :1]


def gp_objectives(mean, features, y, n_support, alpha, beta):
    """The product's GP, on rows that hold their own prior mean and kernel features."""
    kernel = pacjax.base.kernels.Kernel(
        init=lambda key, x: jnp.zeros(()),
        embed=lambda params, x: x[:, 1:],
        pair=lambda params, a, b: 0.5 * jnp.exp(-jnp.sum((a - b) ** 2)),
    )
    gp = pacjax.base.gp(FirstColumn(), kernel, learn_noise=False)
    x, params = np.column_stack([mean, features]), {"kernel": jnp.zeros(1), "mean": {}}

    @jax.jit
    def objectives(rows, support):
        fitted, weight = alpha / n_support, beta / len(y)

        def w2(data, temperature):
            return gp.support_objective(KEY, params, support, data, fitted, temperature)

        log_z = gp.log_partition(KEY, params, rows, weight)[0]
        return {
            "log_z_beta": log_z,
            "log_z_alpha": gp.log_partition(KEY, params, support, fitted)[0],
            "risk_all": w2(rows, jnp.inf),
            "risk_support": w2(support, jnp.inf),
            "kl": gp.kl(params, gp.adapt(KEY, params, support, fitted)),
            "w1": -log_z / beta,
            "w2": w2(rows, weight),
        }

    return objectives(*(pacjax.Data(x[:k], y[:k, None]) for k in (len(y), n_support)))


PRODUCT = {
    "binary_kl": bounds.binary_kl,
    "kl_inverse": lambda p, c: bounds.kl_inverse(p, c),
    "log_xi": bounds.log_xi,
    "kl_isotropic": lambda sq_distance, dim, kappa_q, kappa_p: bounds.kl_isotropic(
        sq_distance, dim=dim, posterior_std=kappa_q, prior_std=kappa_p
    ),
    "kl_diagonal": lambda mean_q, log_var_q, mean_p, log_var_p, kappa: bounds.kl_diagonal(
        mean_q, log_var_q, mean_p, log_var_p, prior_noise=kappa
    ),
    "bounded_cross_entropy": bounds.bounded_cross_entropy,
    "single_task": single_task,
    "guan_lu_kl": lambda **inputs: {
        "default": meta(bounds.guan_lu_kl, **inputs).value,
        "as_printed": meta(bounds.guan_lu_kl, as_printed=True, **inputs).value,
    },
    "guan_lu_catoni": value_of(bounds.guan_lu_catoni),
    "guan_lu_gibbs": guan_lu_gibbs,
    "chromatic_kl": lambda emp_risk, kl, k, **rest: bounds.chromatic_kl(
        emp_risk, kl, num_samples=k, **rest
    ),
    "guan_lu_chromatic": value_of(bounds.guan_lu_chromatic),
    "pentina_lampert": value_of(bounds.pentina_lampert),
    "rothfuss": value_of(bounds.rothfuss),
    "amit_meir": value_of(bounds.amit_meir),
    "amit_meir_seeger": value_of(bounds.amit_meir_seeger),
    "ding": ding,
    "ding_shift": bounds.ding_shift,
    "gp_objectives": gp_objectives,
    "svgd_direction": lambda particles, scores, h: inference.svgd_direction(particles, scores, h),
    "log_z_estimate": inference.log_partition_estimate,
    "held_out_kl": lambda mean_loss, n, delta: certificates.held_out_kl(
        mean_loss, num_tasks=n, delta=delta
    ),
    "clopper_pearson": lambda errors, n, delta: certificates.clopper_pearson(
        errors, num_tasks=n, delta=delta
    ),
    "held_out_betting": certificates.held_out_betting,
    "query_kl": query_kl,
    "nested_kl": levels_of(bounds.nested_kl),
    "nested_catoni": levels_of(bounds.nested_catoni),
    "query_kl_monte_carlo": query_kl_monte_carlo,
}
# These two check what other tests use as their oracles.
ORACLES = {
    "quadratic_gradients": quadratic_gradients,
    "lookup_risk": lambda hyper_mean, etas, weights, **rest: Lookup(
        etas=tuple(etas), weights=tuple(weights), **rest
    ).risk(hyper_mean),
}


def parsed(value):
    if isinstance(value, dict):
        return {name: parsed(item) for name, item in value.items()}
    if isinstance(value, list):
        return np.array(value, float)
    return float(value) if isinstance(value, str) else value


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=f"{name}-{index}")
        for name, entry in REFERENCE["functions"].items()
        for index, case in enumerate(entry["cases"])
    ],
)
def test_reference_value(name, case, float64):
    found, wanted = (PRODUCT | ORACLES)[name](**parsed(case["inputs"])), parsed(case["value"])
    if isinstance(wanted, dict):
        found, wanted = [found[part] for part in wanted], list(wanted.values())
    assert np.shape(found) == np.shape(wanted)
    assert_matches_reference(found, wanted)
