"""Roles and lockers: which broker of a group serves."""
