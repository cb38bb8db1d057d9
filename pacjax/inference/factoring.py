"""The matrix factorisations in pacjax. Their derivatives need nothing but matrix products."""

import jax
import jax.numpy as jnp

from pacjax import xla

# Up to this size, a fused loop costs less than a call of a linear-algebra library.
TINY = 8


@jax.custom_jvp
def whitener(matrix: jax.Array) -> jax.Array:
    """The inverse W of a positive definite matrix's Cholesky factor, so that W matrix W' = I."""
    # An exported program of symbolic size then calls no library, which its host might lack.
    if jax.export.is_symbolic_dim(matrix.shape[0]) or len(matrix) <= TINY:
        return _by_elimination(matrix)
    return xla.on_cpu(_one_at_a_time, _by_library, matrix)


@jax.custom_jvp
def square_root(matrix: jax.Array) -> jax.Array:
    """The symmetric root of a covariance. It may be singular, or through rounding indefinite."""
    roots, vectors = _spectrum(matrix)
    return product(vectors * roots, vectors.T)


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b` for a square `a`, at the full precision that accelerators otherwise do not give."""
    if not jax.export.is_symbolic_dim(a.shape[0]) and len(a) <= TINY:
        return jnp.sum(a[:, :, None] * b, axis=1)
    return jnp.matmul(a, b, precision="highest")


@whitener.defjvp
def _whitener_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    root = whitener(*primals)
    lower = jnp.tri(len(root), dtype=root.dtype) - jnp.eye(len(root), dtype=root.dtype) / 2
    return root, -product(lower * product(product(root, tangents[0]), root.T), root)


@square_root.defjvp
def _square_root_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # The derivative of the eigenvectors is infinite where eigenvalues repeat, but this one is not.
    roots, vectors = _spectrum(*primals)
    sums = roots[:, None] + roots
    is_resolved = sums > jnp.finfo(sums.dtype).eps ** 0.5 * roots.max(initial=0)
    change = product(product(vectors.T, tangents[0]), vectors)
    change *= is_resolved / jnp.where(is_resolved, sums, 1)
    return product(vectors * roots, vectors.T), product(product(vectors, change), vectors.T)


def _spectrum(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    vectors = xla.on_cpu(_eigenvectors_one_at_a_time, _eigenvectors, matrix)
    return jnp.sqrt(jnp.maximum(jnp.sum(vectors * product(matrix, vectors), axis=0), 0)), vectors


def _eigenvectors(matrix: jax.Array) -> jax.Array:
    return jnp.linalg.eigh(matrix)[1]


def _by_library(matrix: jax.Array) -> jax.Array:
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.lax.linalg.triangular_solve(factor, identity, lower=True)


_one_at_a_time = xla.one_at_a_time(_by_library)
_eigenvectors_one_at_a_time = xla.one_at_a_time(_eigenvectors)


def _by_elimination(matrix: jax.Array) -> jax.Array:
    """The row operations that turn the matrix into L' turn the identity into inv(L)."""
    size = matrix.shape[0]
    index = jnp.arange(size)[:, None]

    def eliminate(j: int, both: jax.Array) -> jax.Array:
        row = both[j] * jax.lax.rsqrt(both[j, j])
        return jnp.where(index == j, row, both - jnp.where(index > j, row[:size, None], 0) * row)

    both = jnp.hstack([matrix, jnp.eye(size, dtype=matrix.dtype)])
    return jax.lax.fori_loop(0, size, eliminate, both)[:, size:]
