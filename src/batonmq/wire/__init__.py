"""Codecs: bytes to frames and back."""
