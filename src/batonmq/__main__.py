"""`python -m batonmq`."""

from batonmq.cli.main import main

main(prog_name="batonmq")
