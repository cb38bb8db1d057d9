"""Flax networks, and the adapter through which learners call any network."""

from pacjax.networks.adapter import Network, as_network
from pacjax.networks.mlp import MLP

__all__ = ["MLP", "Network", "as_network"]
