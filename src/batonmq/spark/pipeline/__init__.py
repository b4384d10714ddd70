"""`batonmq pipeline run` and `replay`."""
