"""The admin HTTP port."""
