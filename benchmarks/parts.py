"""The command line of a script in benchmarks/ that has several parts."""

import argparse
from collections.abc import Callable

import torch


def run_parts(description: str | None, *parts: Callable[[], None]) -> None:
    """Run the parts that the command line names, or else all, on one thread."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=named, help=", ".join(named))
    torch.set_num_threads(1)
    for name in parser.parse_args().parts:
        named[name]()
