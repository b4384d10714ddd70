"""What `batonmq migrate` does: moves queues from a live broker to batonmq. Not public."""
