"""Opaque batches, kept and fenced."""
