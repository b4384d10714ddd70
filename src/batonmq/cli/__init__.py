"""Commands: parse arguments and print."""
