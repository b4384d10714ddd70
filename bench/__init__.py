"""Benchmarks: batonmq beside a peer, in one run. `make bench` runs them."""
