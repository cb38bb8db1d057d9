"""Covers of dependent tasks or rows by independent sets (Guan & Lu, 2022, Theorems 5 and 6).

With a cover of weight chi, k dependent variables count as k / chi independent ones.
"""

import dataclasses
from typing import Any

import lazy_loader
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

nx = lazy_loader.load("networkx")

# A graph this large has at most 8,748 maximal independent sets.
MAX_EXACT_NODES = 25
_STRATEGIES = ("largest_first", "smallest_last", "connected_sequential_bfs")


@dataclasses.dataclass(frozen=True, eq=False)
class Cover:
    """Weighted sets of mutually independent variables.

    The weights of the sets that hold a variable add up to 1 or more. Dropping variables from sets
    would make that exactly 1, at the same total weight.

    Attributes:
        members: `[sets, variables]`, sparse, with a one where a set holds a variable.
        weights: `[sets]`.
    """

    members: sparse.csr_array
    weights: np.ndarray

    @property
    def weight(self) -> float:
        """chi, the sum of the weights: 1 for independent variables, and at most their number."""
        return float(np.clip(self.weights.sum(), 1, self.size))

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.members.shape[1]


def cover_groups(labels: ArrayLike) -> Cover:
    """The best cover when only variables with the same label depend on each other.

    Its weight is the size of the largest group.

    Returns:
        A `Cover`, for a certificate's `cover`. Its `weight` divides the number of variables.

    >>> cover_groups(["north", "south", "north", "west", "north"]).weight
    3.0
    """
    values = require_labels(labels, "labels")
    order = np.argsort(values, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return _from_colours(order, ranks)


def cover_window(times: ArrayLike, window: Any) -> Cover:
    """The best cover when any sets of variables more than `window` apart are independent.

    Its weight is the most variables in one window, both ends included.

    Args:
        times: Numbers or dates, in any order.
        window: A number or, for dates, a time span.

    Returns:
        A `Cover`, for a certificate's `cover`. Its `weight` divides the number of variables.

    >>> cover_window([0, 1, 2, 3, 10, 11], 2).weight
    3.0
    """
    values = require_labels(times, "times")
    if values.dtype.kind in "mM" and np.asarray(window).dtype.kind in "biuf":
        raise ValueError(
            f"window={window!r} has no unit, and the times are dates. Pass a time span, such as "
            'np.timedelta64(7, "D").'
        )
    order = np.argsort(values, kind="stable")
    ordered, ranks = values[order], np.arange(len(order))
    # Signed and wide, so that adding the window cannot wrap around.
    ordered = ordered.astype(np.int64) if ordered.dtype.kind in "biu" else ordered
    ends = ordered + window
    if not np.all(ends >= ordered):
        raise ValueError(f"window={window!r}, but it must be zero or more.")
    if ends.dtype.kind == "f":
        # 0.7 + 0.1 rounds to below 0.8.
        ends = ends + 4 * np.spacing(np.abs(ordered) + window)
    most = np.max(np.searchsorted(ordered, ends, side="right") - ranks)
    return _from_colours(order, ranks % most)


def cover_graph(graph: Any) -> Cover:
    """A cover from a dependence graph, in which sets with no edge between them are independent.

    Up to 25 nodes, a linear programme gives the least weight, the fractional chromatic number.
    Larger graphs get the best of three greedy colourings, which is valid but may weigh more.

    Args:
        graph: A networkx graph with a node for every variable, the independent ones too, or a
            square adjacency matrix, dense or sparse. Directions and loops are ignored.

    Returns:
        A `Cover`, for a certificate's `cover`. Its `weight` divides the number of variables.

    >>> print(f"{cover_graph(nx.cycle_graph(5)).weight:.2f}")
    2.50
    """
    simple = _simple_graph(graph)
    if len(simple) > MAX_EXACT_NODES:
        colourings = (nx.greedy_color(simple, strategy) for strategy in _STRATEGIES)
        best = min(colourings, key=lambda colours: max(colours.values()))
        return _from_colours(np.array(list(best)), np.array(list(best.values())))
    sets = nx.find_cliques(nx.complement(simple))
    members = np.array([np.bincount(nodes, minlength=len(simple)) for nodes in sets])
    # Imported here, since loading it would slow the start of every command.
    from scipy.optimize import linprog

    weights = linprog(np.ones(len(members)), A_ub=-members.T, b_ub=-np.ones(len(simple))).x
    members, weights = members[weights > 0], weights[weights > 0]
    # The solver meets its constraints only to a tolerance.
    return Cover(sparse.csr_array(members), weights / (weights @ members).min())


def _simple_graph(graph: Any) -> Any:
    """An undirected graph without loops, on the nodes 0, 1, ... in the given order."""
    if not isinstance(graph, nx.Graph):
        shape = np.shape(graph)
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(
                f"The graph has shape {shape}. Pass a square adjacency matrix or a networkx graph."
            )
        graph = nx.from_scipy_sparse_array(sparse.csr_array(graph) != 0)
    if len(graph) == 0:
        raise ValueError("The graph has no nodes. Give it one for each task or row.")
    simple = nx.Graph(nx.convert_node_labels_to_integers(graph))
    simple.remove_edges_from(list(nx.selfloop_edges(simple)))
    return simple


def require_labels(values: ArrayLike, name: str) -> np.ndarray:
    """One value for each task or row, none of them missing."""
    array = np.asarray(values)
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(f"{name} has shape {array.shape}. Pass one for each task or row.")
    # Only a missing value differs from itself.
    if np.any(array != array):
        raise ValueError(f"{name} has a missing value, whose dependence is unknown. Fill it in.")
    return array


def _from_colours(variables: np.ndarray, colours: np.ndarray) -> Cover:
    members = sparse.csr_array((np.ones(len(colours), int), (colours, variables)))
    return Cover(members, np.ones(members.shape[0]))
