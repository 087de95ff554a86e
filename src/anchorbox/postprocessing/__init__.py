"""From a network's raw outputs to detections."""
