"""Looking after a store: verify, dump, back up and repair it."""
