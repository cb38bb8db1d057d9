"""Special functions with derivatives that JAX lacks."""

import jax


@jax.custom_jvp
def betainc(a: jax.Array, b: jax.Array, x: jax.Array) -> jax.Array:
    """JAX's has no slope in `a`, which this takes from a difference. `b` counts as fixed."""
    return jax.scipy.special.betainc(a, b, x)


@betainc.defjvp
def _betainc_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    a, b, x = primals
    value, along_x = jax.jvp(lambda x: jax.scipy.special.betainc(a, b, x), (x,), tangents[2:])
    step = 0.02 * jax.numpy.minimum(a, a**0.5)
    return value, along_x + tangents[0] * (betainc(a + step, b, x) - betainc(a - step, b, x)) / (
        2 * step
    )
