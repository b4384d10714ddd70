"""The typed configuration and its readers."""
