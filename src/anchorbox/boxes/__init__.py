"""Box formats, checks, the IoU family and letterboxing."""
