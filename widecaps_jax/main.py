"""Usage: widecaps [COMMAND] [FLAGS]        (or: python -m widecaps_jax.main ...)

  --config=NAME_OR_FILE[:VARIANT] [--config.KEY=VALUE ...] [--workdir=DIR] [--json]
                                        train and test; run it again to resume
  summary --config=...                  layers, parameters, FLOPs, memory and time
  inspect --data=PATH [--config.data.KEY=VALUE ...] [--out=FILE.png] [--json]
                                        how the data is read
  eval --model=MODEL [--data=PATH] [--json] [--out=FILE.csv]
  predict --model=MODEL [--top_k=K] [--out=DIR] FILE_OR_FOLDER...
  explain --model=MODEL --out=FILE.png IMAGE...
  dimensions --model=MODEL --out=FILE.png IMAGE
                                        the reconstruction as each number of a pose varies
  diagnose --model=MODEL [--data=PATH] [--json] [--out=DIR]
                                        whether each capsule layer is alive, and routes
  export --model=MODEL --out=FILE       FILE.safetensors, FILE.onnx, or else StableHLO
  report --workdir=DIR                  write report.html again
  check-routing SPEC                    test a router: a name, or file.py:function
  crossval --config=... [--folds=5] [--workdir=DIR] [--json]
  sweep --config=... --over=KEY=A,B ... --workdir=DIR [--baseline=A]
  equivariance --workdir=DIR [--baseline=DIR]
  attack --model=MODEL --epsilon=E [--steps=100] [--source=MODEL] [--json]
  compare --router=SPEC --workdir=DIR [--data=DIR] [--quick | --smoke]
                                        your router on every task, beside our stored rows

MODEL is a run folder, a .safetensors file or pretrained:NAME. predict takes a cross-validation too.
--noconfig.KEY sets a key to False, and --flagfile=FILE reads flags, one a line.
Start with: widecaps --config=quickstart
"""

import importlib
import io
import os
import sys

from absl import flags

from widecaps_jax import errors, files, log, plugins, text

_CONFIG, _RUN = ("config", "overrides"), ("workdir", "routing", "trust_code")
_MODEL = ("model", "routing", "trust_code")
_HOSTS = ("coordinator", "num_processes", "process_id", "host_timeout")
# Each command's module under `commands/`, what it requires, and what else it takes.
_COMMANDS = {
    "train": ("train", ["config"], [*_CONFIG, "workdir", "json", *_HOSTS]),
    "summary": ("summary", ["config"], [*_CONFIG]),
    "inspect": ("inspect", [], [*_CONFIG, "data", "out", "json"]),
    "eval": ("evaluate", ["model"], [*_MODEL, "data", "overrides", "json", "out"]),
    "predict": ("predict", ["model", "paths"], [*_MODEL, "paths", "top_k", "out", "overrides"]),
    "explain": ("explain", ["model", "out", "paths"], [*_MODEL, "out", "paths"]),
    "dimensions": ("dimensions", ["model", "out", "paths"], [*_MODEL, "out", "paths"]),
    "diagnose": ("diagnose", ["model"], [*_MODEL, "data", "overrides", "json", "out"]),
    "export": ("export", ["model", "out"], [*_MODEL, "out", "half"]),
    "report": ("report", ["workdir"], [*_RUN]),
    "crossval": ("crossval", ["config"], [*_CONFIG, "workdir", "folds", "json"]),
    "check-routing": ("check_routing", ["paths"], ["paths"]),
    "sweep": (
        "sweep",
        ["workdir"],
        [*_CONFIG, "workdir", "over", "sweep", "shard", "equivariance", "baseline"],
    ),
    "equivariance": (
        "equivariance",
        ["workdir"],
        [*_RUN, "data", "overrides", "baseline", "examples"],
    ),
    "attack": (
        "attack",
        ["model", "epsilon"],
        [*_MODEL, "epsilon", "steps", "examples", "source", "data", "overrides", "json"],
    ),
    "compare": (
        "compare",
        ["router", "workdir"],
        ["router", "workdir", "data", "overrides", "quick", "smoke", "shard"],
    ),
}
_SPELLINGS = {
    "paths": "files or names after it",
    "overrides": "--config.KEY=VALUE",
    "model": "--model (or --workdir)",
}


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for name, meaning in {
        "config": "A config file, a packaged config's name, or a run folder to resume.",
        "workdir": "The run folder. Training's default is under runs/.",
        "model": "A run folder, a .safetensors file or pretrained:NAME.",
        "data": "Labelled data: to inspect, or to use instead of the run's test split.",
        "out": "The file to write, or the folder for masks or pictures.",
        "routing": "Where the run's own router now is: file.py:name.",
        "sweep": "A file that defines the sweep.",
        "shard": "I/N: do part I (from 0) of N of the sweep. A Slurm array sets it.",
        "baseline": "A run to measure beside this one, or the row that a sweep compares with.",
        "source": "The model that a transfer attack is made on.",
        "router": "The router to compare: a name, or file.py:name.",
        "coordinator": "HOST:PORT of process 0, to train on several hosts.",
    }.items():
        flags.DEFINE_string(name, None, meaning, flag_values=values)
    for name, meaning, least in (
        ("top_k", "How many classes to give for each image.", 1),
        ("folds", "How many folds to cross-validate over.", 2),
        ("examples", "How many test images to measure equivariance on, or to attack.", 4),
        ("steps", "Of the attack. One is FGSM.", 1),
        ("num_processes", "How many hosts train together.", 1),
        ("process_id", "This host's number, from 0.", 0),
        ("host_timeout", "Seconds of silence after which a host counts as dead.", 1),
    ):
        flags.DEFINE_integer(name, None, meaning, lower_bound=least, flag_values=values)
    flags.DEFINE_float("epsilon", None, "How far a pixel in 0..1 may change.", flag_values=values)
    flags.DEFINE_multi_string("over", None, "KEY=A,B: values to sweep over.", flag_values=values)
    for name, meaning in {
        "json": "Print one JSON object.",
        "equivariance": "Add equivariance measures to a sweep.",
        "quick": "Compare on three short tasks, in minutes.",
        "smoke": "Only try that the comparison runs, on the bundled sample.",
        "half": "Store a .safetensors file's kernels as float16.",
        "trust_code": "Let a model run code of its own that you have neither run nor trusted.",
    }.items():
        flags.DEFINE_bool(name, None, meaning, flag_values=values)
    return values


def _take_overrides(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Separates `--config.KEY=VALUE` and `--noconfig.KEY` from the rest, wherever they stand."""
    overrides, rest, pending = {}, [], list(arguments)
    while pending:
        argument = pending.pop(0)
        prefix, dot, setting = argument.partition(".")
        key, equals, value = setting.partition("=")
        if not dot or prefix not in ("--config", "--noconfig"):
            rest.append(argument)
            continue
        if prefix == "--noconfig":
            from widecaps_jax.config import values

            if equals or values.parse_value(key, "False") is not False:
                raise errors.UserError(
                    f"--noconfig.{key} is for keys that are True or False, and takes no value."
                )
            value = "False"
        elif not equals:
            value = pending.pop(0) if pending and not pending[0].startswith("--") else "True"
        overrides[key] = value
    return overrides, rest


def _unknown_flag(name: str, known: list[str]) -> errors.UserError:
    from widecaps_jax.config.values import key_meant

    meant = errors.nearest(name, known) or ((key := key_meant(name)) and f"config.{key}")
    return errors.unknown("flag", f"--{name}", meant and f"--{meant}", " See widecaps --help.")


def _parse(arguments: list[str]) -> tuple[str, dict[str, object]]:
    """The command's module, and its keyword arguments."""
    values = _define_flags()
    try:
        overrides, rest = _take_overrides(values.read_flags_from_files(arguments))
        words = values(["widecaps", *rest])[1:]
    except flags.UnrecognizedFlagError as error:
        raise _unknown_flag(error.flagname, list(values)) from None
    except UnicodeDecodeError:
        raise errors.UserError("A --flagfile must be text, with one flag a line.") from None
    except flags.Error as error:
        raise errors.UserError(str(error)) from None
    command, *paths = words or ["train"]
    if command not in _COMMANDS:
        raise errors.unknown_name("command", command, _COMMANDS)
    module, required, allowed = _COMMANDS[command]
    given = {name: values[name].value for name in values if values[name].present}
    given |= {name: value for name, value in (("paths", paths), ("overrides", overrides)) if value}
    if "model" in allowed and "workdir" in given:
        if "model" in given:
            raise errors.UserError("--model and --workdir mean the same here. Give one of them.")
        given["model"] = given.pop("workdir")
    for problem, names in (
        ("does not take", [name for name in given if name not in allowed]),
        ("needs", [name for name in required if given.get(name, "") == ""]),
    ):
        if names:
            spelt = _SPELLINGS.get(names[0], f"--{names[0]}")
            raise errors.UserError(f"The command {command} {problem} {spelt}. See widecaps --help.")
    return module, given


def _drop_unwritten_output() -> None:
    """Or Python would fail on it again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: list[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or {"-h", "--help", "--helpfull"} & set(arguments):
        values = _define_flags()
        meanings = "".join(f"  --{name:<15}{values[name].help}\n" for name in values)
        print(f"{__doc__}\nFlags:\n{meanings}", end="")
        return 0 if arguments else 2
    try:
        with log.to_stderr(), plugins.blamed(), files.inputs_protected():
            module, keywords = _parse(arguments)
            status = importlib.import_module(f"widecaps_jax.commands.{module}").run(**keywords)
        sys.stdout.flush()
        return status or 0
    except (errors.UserError, errors.DivergedError, errors.HostLostError) as error:
        print(text.one_line(f"Error: {error}", kept="\n"), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt as error:
        print(text.one_line(str(error)) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(error, "signal", 2)
    except BrokenPipeError:  # As in `widecaps predict ... | head`.
        _drop_unwritten_output()
        return 141
    except OSError as error:
        _drop_unwritten_output()
        advice = " What was stored is whole: make room, and run this again."
        advice = advice if files.lacks_room(error) else ""
        print(text.one_line(f"Error: {error}.{advice}"), file=sys.stderr)
        return errors.UserError.exit_status


def run_program() -> None:
    """The entry point. Unlike `main`, it may set up and end the process."""
    from widecaps_jax import process

    process.restart_with_huge_pages("widecaps_jax.main")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class's name must not crash an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    process.collect_garbage_seldom()
    process.keep_compiled_code()
    process.leave(main())


if __name__ == "__main__":
    run_program()
