"""The least time that a training step could take on this machine. Part of `benchmarks.speed`."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pacjax
from benchmarks.workloads import Workload


def machine_rates() -> dict[str, float]:
    """The best rate of a large matrix product, and of adding to an array too large for a cache."""
    matrix, long = np.ones((1536, 1536), np.float32), np.ones(2**26, np.float32)
    on_device, multiply = jax.device_put(matrix), jax.jit(lambda a: a @ a)
    products = [lambda: matrix @ matrix, lambda: multiply(on_device).block_until_ready()]
    product = min(seconds_of(each) for each in products for _ in range(5))
    add, held = jax.jit(lambda a: a + 1, donate_argnums=0), [jnp.array(long)]
    sweep = min(
        seconds_of(lambda: held.append(add(held.pop()).block_until_ready())) for _ in range(5)
    )
    return {
        "gflop_per_s": 2e-9 * len(matrix) ** 3 / product,
        "gb_per_s": 2e-9 * long.nbytes / sweep,
    }


def floor_seconds(workload: Workload, rates: dict[str, float]) -> float:
    """The longer of a step's matrix products and one pass of Adam over the parameters."""
    state = _state_shapes(workload)
    size = sum(4 * a.size for a in jax.tree.leaves((state.shared.params, state.local)))
    # Adam reads and writes each parameter and its two moments.
    return 1e-9 * max(workload.flops / rates["gflop_per_s"], 6 * size / rates["gb_per_s"])


def bare_mlap(workload: Workload) -> Callable[[int], Any]:
    """`run(num_steps)` of just the matrix products of MLAP's step, and Adam on the posteriors.

    It has no prior, KL terms, noise or activations, which a real step must add.
    """
    local = _state_shapes(workload).local.mean
    layers = [local[name]["kernel"] for name in [*sorted(set(local) - {"head"}), "head"]]
    start = [tuple(jnp.full(a.shape, each / a.shape[1]) for each in (0.4, 0.6)) for a in layers]
    x, optimizer = jnp.asarray(workload.x[:, : workload.rows_per_step]), optax.adam(1e-9)

    def loss(weights: Any, x: jax.Array) -> jax.Array:
        for mean, variance in weights:
            # The two products need unlike inputs and gradients, or the compiler would share them.
            x = x @ mean - jnp.abs(x) @ variance
        return jnp.mean(x**2)

    @jax.jit
    def run(carry: Any, x: jax.Array, num_steps: int) -> Any:
        def step(_: jax.Array, carry: Any) -> Any:
            updates, state = optimizer.update(jax.grad(loss)(carry[0], x), carry[1])
            return optax.apply_updates(carry[0], updates), state

        return jax.lax.fori_loop(0, num_steps, step, carry)

    carry = start, optimizer.init(start)
    return lambda num_steps: jax.block_until_ready(run(carry, x, num_steps))


def seconds_of(function: Callable[..., Any], *arguments: Any) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _state_shapes(workload: Workload) -> pacjax.State:
    init = pacjax.trainer(workload.learner, optax.identity()).init
    return jax.eval_shape(init, jax.random.key(0), workload.tasks())
