"""Flax networks, and the adapter through which learners call any network."""

from pacjax.networks.adapter import Network, as_network
from pacjax.networks.bert import Bert
from pacjax.networks.conv import Conv4
from pacjax.networks.mlp import MLP
from pacjax.networks.vit import Vit

__all__ = ["MLP", "Bert", "Conv4", "Network", "Vit", "as_network"]
