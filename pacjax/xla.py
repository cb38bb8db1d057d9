"""Every compiler option, and every detour around XLA, with its reason.

None of these changes a finite value. The reasons were measured on CPUs with jaxlib 0.10, so a later
release may make one needless: `python -m benchmarks.speed` tells.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_CPU_OPTIONS = {
    # At its default level, LLVM unrolls a loop over a narrow layer and then vectorises it badly.
    "xla_backend_optimization_level": 1,
    # By default it leaves half of an AVX-512 register empty. Other processors ignore this.
    "xla_cpu_prefer_vector_width": 512,
}


def compiled(function: Callable[..., Any], *, runs_once: bool = False) -> Any:
    """`jax.jit`, with the options that suit a training loop, or else the shortest compilation."""
    tuned = jax.default_backend() == "cpu" and not jax.config.read("jax_disable_most_optimizations")
    options = {"xla_backend_optimization_level": 0} if runs_once else _CPU_OPTIONS
    return jax.jit(function, compiler_options=options if tuned else None)


def can_overlap(program: jax.stages.Compiled) -> bool:
    """Whether calls of it from several threads are safe, and worth their memory.

    Collectives and batched LAPACK calls could wait for each other (see `one_at_a_time`), and a
    callback need not be thread-safe. A large program keeps the cores busy by itself.
    """
    memory: Any = program.memory_analysis()
    if jax.default_backend() != "cpu" or memory.temp_size_in_bytes > 2**26:
        return False
    waits = r'replica_groups|custom_call_target=(?!.*num_batch_dims="0")'
    return not re.search(waits, program.as_text() or "")


def on_cpu(detour: Callable[..., Any], usual: Callable[..., Any], *arguments: Any) -> Any:
    """Call one of two equal functions, by the platform that the program is compiled for.

    On a CPU, XLA's convolution is six to nine times slower under vmap or in a loop than matrix
    products, and a batched LAPACK call can hang; see `one_at_a_time`.
    """
    return jax.lax.platform_dependent(*arguments, cpu=detour, default=usual)


def one_at_a_time(function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """A function of a square matrix that, under any number of vmaps, becomes one loop.

    jaxlib runs a batched LAPACK call by blocking one of XLA's threads until the others have done
    the work. As many such calls at once as there are threads wait for ever, and on two cores that
    takes only two.
    """

    @jax.custom_batching.custom_vmap
    def looped(matrices: jax.Array) -> jax.Array:
        listed = matrices.reshape(-1, *matrices.shape[-2:])
        return jax.lax.map(function, listed).reshape(matrices.shape)

    looped.def_vmap(lambda size, batched, matrices: (looped(matrices), batched[0]))
    return looped


def map_leading(function: Callable[..., Any], *arguments: Any) -> Any:
    """`jax.vmap(function)(*arguments)`, without the axis where it has length one.

    Such an axis hides matrix products and sums from the patterns that XLA has fast code for.
    """
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    result = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
    return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), result)


def taken(rows: jax.Array, places: jax.Array | slice) -> jax.Array:
    """`rows[places]`, read once.

    XLA would read a single row again while it writes the new one, and so copy all of `rows` twice.
    """
    is_single = not isinstance(places, slice) and len(places) == 1
    is_float = jnp.issubdtype(rows.dtype, jnp.floating)
    return computed_once(rows[places]) if is_single and is_float else rows[places]


def computed_once(values: jax.Array) -> jax.Array:
    """XLA repeats cheap operations for each use of their result, but never a division."""
    return values / _ones_from(values)


def kept_transposed(matrix: jax.Array, column: jax.Array) -> jax.Array:
    """`matrix.T`, for a tangent. `column` is any vector as long as a row of `matrix`.

    XLA would fold the transpose into the product that gives a kernel's gradient, which is slowest
    with both of its operands transposed.
    """
    return matrix.T * _ones_from(column[:, None])


def mapped_like(value: jax.Array, other: jax.Array) -> jax.Array:
    """`value`, with a copy for each task wherever the scalar `other` has one.

    The gradient of a convolution's own kernel then needs no transposed images.
    """
    return value + 0 * jax.lax.stop_gradient(other)


def summed_by_product(value: jax.Array, true: jax.Array) -> jax.Array:
    """`mapped_like`, such that a matrix product sums the copies' gradients, which is faster."""
    one = jnp.full(1, true, value.dtype)
    return jnp.matmul(one, value.reshape(1, -1), precision="highest").reshape(value.shape)


def _ones_from(values: jax.Array) -> jax.Array:
    """XLA cannot simplify this away, since zero times infinity is not zero."""
    return 1 + 0 * values
