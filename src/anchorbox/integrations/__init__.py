"""anchorbox inside other frameworks."""
