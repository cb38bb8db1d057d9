"""Meshes for the tests: of accelerators where there are four, and else of virtual CPU devices."""

import math

import jax

DEVICES = jax.devices()[:4] if jax.device_count() >= 4 else jax.devices("cpu")


def mesh_of(**axes):
    shape = tuple(axes.values())
    return jax.make_mesh(shape, tuple(axes), devices=DEVICES[: math.prod(shape)])
