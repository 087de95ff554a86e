"""Specs, grids and presets."""
