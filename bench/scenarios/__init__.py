"""One file a scenario, found by its name. Each has a one-line docstring and this function:

def run(bench):
    with bench.group() as group, ActiveMq(bench.scratch()) as peer:
        ours, theirs = bench.alternate(lambda: ..., lambda: ...)
        yield Result("what was measured", "msg/s", ours, theirs, at_least=3)
"""
