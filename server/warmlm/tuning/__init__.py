"""Fitting models to a machine, and measuring servers."""
