"""Prints the tables of docs/speed.md. `networks` and `routers` need the extra [benchmark].

python -m experiments.benchmark networks [CONFIG ...]
python -m experiments.benchmark routers [NAME ...]
python -m experiments.benchmark reading DATA_PATH
python -m experiments.benchmark commands
python -m experiments.benchmark loop CONFIG [DATA_PATH]
"""

import argparse
import importlib
import os

from widecaps_jax import process


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "part", choices=["networks", "routers", "reading", "commands", "loop", "memory"]
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--no-flax", action="store_true", help="Leave out plain Flax, which is slow on a CPU."
    )
    parser.add_argument("--no-compile", action="store_true", help="Leave out torch.compile.")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    # Huge pages for every side, as our command line has them.
    process.restart_with_huge_pages("experiments.benchmark")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves PyTorch room on a GPU.
    part = importlib.import_module(
        f"experiments.benchmark.{options.part.replace('memory', 'networks')}"
    )
    if options.part == "memory":
        part.print_peak_memory(*options.names, options.side)
    elif options.part == "networks":
        print(part.timing.setting())
        left_out = ["plain Flax"] * options.no_flax + ["torch.compile"] * options.no_compile
        for spec in options.names or ["cifar10", "cifar10_cpu"]:
            part.run(spec, options.rounds, left_out)
    elif options.part == "routers":
        print(part.timing.setting())
        part.run(options.names, options.rounds)
    elif options.part == "reading":
        part.run(*options.names, options.rounds)
    elif options.part == "loop":
        part.run(*[*options.names, None][:2], options.rounds)
    else:
        part.run()


if __name__ == "__main__":
    main()
