"""Class, box and objectness losses, written once for NumPy and torch."""
