"""Certificates beside the risks that they bound, and calibrations beside their coverage."""
