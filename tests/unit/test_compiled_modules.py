"""What mypyc forbids at run time is found here, with no need to compile."""

import pkgutil
import re
from importlib import import_module
from pathlib import Path

import batonmq

SETUP = (Path(__file__).parents[2] / "setup.py").read_text()
COMPILED = {
    f"batonmq.{path.replace('/', '.')}"
    for path in re.search(r'HOT_MODULES = """(.*?)"""', SETUP, re.DOTALL)[1].split()
}


def interpreted_classes():
    for found in pkgutil.walk_packages(batonmq.__path__, "batonmq."):
        if found.name not in COMPILED and not found.name.endswith("__main__"):
            members = vars(import_module(found.name)).values()
            yield from (c for c in members if isinstance(c, type) and c.__module__ == found.name)


def test_no_interpreted_class_inherits_from_a_compiled_one():
    doomed = [
        (child, parent)
        for child in interpreted_classes()
        for parent in child.__mro__
        if parent.__module__ in COMPILED and not getattr(parent, "_is_protocol", False)
    ]
    assert not doomed, "add the child's module to HOT_MODULES in setup.py"
