"""`batonmq pipeline audit`."""
