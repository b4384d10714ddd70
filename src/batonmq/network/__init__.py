"""Bridges between groups, and the discovery of peers."""
