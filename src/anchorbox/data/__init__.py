"""Label readers, one per format, and the Dataset that they fill."""
