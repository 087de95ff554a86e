"""The training loop and its data pipeline. Needs torch."""
