"""Detector networks and their checkpoints. All but `blueprint` need torch."""
