"""Readers of other frameworks' config files. They parse; they never execute."""
