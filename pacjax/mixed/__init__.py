"""One generalised linear mixed model, given as a list of effects, a noise and a likelihood.

It knows no stack and no table. docs/default.md has its equations.
"""
