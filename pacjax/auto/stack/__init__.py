"""Combining the members, with weights that their predictions of training tasks decide."""
