"""Detector networks and their checkpoints. Needs torch."""
