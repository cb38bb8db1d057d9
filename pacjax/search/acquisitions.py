"""How much each point is worth trying, when larger values are better. To minimise, negate them.

These take NumPy or JAX arrays, and work under `jit`, `vmap` and `grad`.
"""

import math

from pacjax.core.arrays import namespace, normal_density, repeat, special
from pacjax.data.task import AnyArray

# Below minus this many deviations, the closed form is a difference of nearly equal numbers.
_TAIL = 3.0
_TAIL_TERMS = 24


def log_expected_improvement(mean: AnyArray, std: AnyArray, best: AnyArray) -> AnyArray:
    """ln E max(f - best, 0), for a normal f with this `mean` and `std`.

    The improvement itself underflows to zero a few deviations below `best`, and then ranks nothing
    and has no gradient (Ament et al., 2023). This stays accurate however far below.

    Returns:
        An array of the arguments' common shape. Where `std` is zero and `mean` is at most `best`,
        it is minus infinity.

    >>> print(f"{pacjax.search.log_expected_improvement(0.0, 1.0, best=40.0):.3f}")
    -808.299
    """
    xp = namespace(mean, std, best)
    gain, is_sure = xp.asarray(mean - best), xp.asarray(std) == 0
    std = xp.where(is_sure, 1, std)
    z = gain / std
    is_near = z > -_TAIL
    near, far = xp.where(is_near, z, 0), xp.where(is_near, _TAIL, -z)
    closed = xp.log(normal_density(near) + near * special(xp).ndtr(near))
    # Laplace's continued fraction: the normal's tail over its density is 1 / (far + 1 / rest).
    rest = far
    for term in range(_TAIL_TERMS, 1, -1):
        rest = far + term / rest
    tail = -(far**2 + math.log(2 * math.pi)) / 2 - xp.log1p(far * rest)
    found = xp.log(std) + xp.where(is_near, closed, tail)
    certain = xp.where(gain > 0, xp.log(xp.where(gain > 0, gain, 1)), -xp.inf)
    return xp.where(is_sure, certain, found)


def upper_confidence_bound(mean: AnyArray, std: AnyArray, *, width: float = 2.0) -> AnyArray:
    """`mean + width * std`. That is the acquisition's usual name: it guarantees nothing.

    Returns:
        An array of the arguments' common shape.

    >>> pacjax.search.upper_confidence_bound(1.0, 0.5)
    2.0
    """
    return mean + width * std


def thompson(draws: AnyArray) -> AnyArray:
    """For each drawn function in turn, its best row among those that no earlier one took.

    Args:
        draws: `[count, rows]`, from `pacjax.joint(...).sample(key, count)`.

    Returns:
        `[count]` distinct positions.

    >>> pacjax.search.thompson(np.array([[0.0, 2.0, 1.0], [1.0, 3.0, 0.0]])).tolist()
    [1, 0]
    """
    if draws.ndim != 2 or len(draws) > draws.shape[1]:
        raise ValueError(
            f"`draws` has the shape {draws.shape}, but must be [count, rows], with no more draws "
            "than rows. Draw fewer functions, of one output."
        )
    xp = namespace(draws)
    # A row that was ruled out with minus infinity still comes before one that is taken.
    draws = xp.nan_to_num(draws, nan=xp.nan)
    turns, rows = xp.arange(len(draws)), xp.arange(draws.shape[1])

    def take(carry: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        turn, chosen = carry
        is_taken = (rows == chosen[:, None]).any(axis=0)
        best = xp.where(is_taken, -xp.inf, draws[turn]).argmax()
        return turn + 1, xp.where(turns == turn, best, chosen)

    return repeat(len(draws), take, (xp.asarray(0), xp.full(len(draws), -1)))[1]
