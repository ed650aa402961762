"""Run the benchmarks and print their tables: `python -m benchmarks [NAME ...] [--quick]`."""

import argparse
import importlib
import os
import platform

import torch

NAMES = [
    "headline",
    "implicit_layer",
    "implicit_compiled",
    "implicit_variants",
    "roots",
    "paper",
    "transformer",
    "particles",
    "readers",
    "viewer",
    "features",
    "stream_memory",
    "exported",
    "humanoid",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that everything runs")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(NAMES)}")

print(
    f"torch {torch.__version__}, {platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads"
)
for name in arguments.names or NAMES:
    print(f"\n## {name}")
    importlib.import_module(f"benchmarks.{name}").main(quick=arguments.quick)
