"""Offset codes: boxes to regression targets and back."""
