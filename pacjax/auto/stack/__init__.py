"""Combining the members' predictions into one, by small regressions on named terms."""
