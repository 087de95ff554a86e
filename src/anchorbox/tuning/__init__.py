"""Judge anchors against labels, and fit better ones. No torch."""
