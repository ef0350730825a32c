"""Prints the tables of docs/speed.md. `networks` and `routers` need the extra [benchmark]."""

import argparse
import importlib
import os

from widecaps_jax import process


def _parser() -> argparse.ArgumentParser:
    """Each part is a module here, whose `run` takes that part's arguments."""
    parser = argparse.ArgumentParser("python -m experiments.benchmark", description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)

    def part(name: str, meaning: str) -> argparse.ArgumentParser:
        added = parts.add_parser(name, help=meaning)
        added.add_argument("--rounds", type=int, default=5)
        return added

    networks = part("networks", "training and inference, against PyTorch and plain Flax")
    networks.add_argument("configs", nargs="*", default=["cifar10", "cifar10_cpu"])
    networks.add_argument("--batch", type=int, default=128)
    for flag, side in (("--no-flax", "plain Flax"), ("--no-compile", "torch.compile")):
        networks.add_argument(
            flag, dest="left_out", action="append_const", const=side, help=f"Leave out {side}."
        )
    networks.set_defaults(left_out=[])
    part("routers", "each router's layer, against PyTorch").add_argument("names", nargs="*")
    part("windows", "each router in convolutional layers").add_argument("names", nargs="*")
    part("segmenters", "SegCaps and 3D-UCaps, against PyTorch").add_argument("names", nargs="*")
    part("doors", "fit, predict and eval, against their floors").add_argument("names", nargs="*")
    part("reading", "a folder of images, against a Pillow loop").add_argument("path")
    loop = part("loop", "the share of a run spent outside its steps")
    loop.add_argument("spec", metavar="config")
    loop.add_argument("path", nargs="?")
    parts.add_parser("commands", help="start-up and prediction times")
    libraries = parts.add_parser("libraries", help="the figures of docs/contributing.md")
    libraries.add_argument("names", nargs="+", choices=["flags", "muon", "tensorboard", "onnx"])
    return parser


def main() -> None:
    arguments = vars(_parser().parse_args())
    # Huge pages for every side, as our command line has them.
    process.restart_with_huge_pages("experiments.benchmark")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves PyTorch room on a GPU.
    importlib.import_module(f"experiments.benchmark.{arguments.pop('part')}").run(**arguments)


if __name__ == "__main__":
    main()
