"""The default command: train, test, and print the result."""

import sys
from collections.abc import Mapping
from json import dumps
from pathlib import Path
from typing import Any

from widecaps_jax import text
from widecaps_jax.commands import common
from widecaps_jax.config import loading, schema
from widecaps_jax.units import duration


def default_workdir(spec: str, overrides: Mapping[str, str], has_own_data: bool) -> Path:
    """Named after the config and whatever makes this another run of it, so a repeat resumes."""
    name, variant = loading.split_spec(spec)
    parts = [Path(name).stem, variant]
    if not has_own_data:
        parts.append(Path(overrides.get("data.path", "")).name)
    changed = sorted(overrides.keys() - schema.RESUMABLE)
    parts += [f"{key.split('.')[-1]}={Path(overrides[key]).name}" for key in changed]
    return Path("runs", text.slug("-".join(filter(None, parts)))[:200])


def _for_a_person(result: Mapping[str, Any], workdir: Path) -> list[str]:
    from widecaps_jax.runs.run_folder import RunFolder

    folder = RunFolder(workdir)
    split = "test" if "test_examples" in result else "validation"
    metrics = folder.record().info.task.METRICS
    lines = [
        f"{'Finished' if result['finished'] else 'Stopped'} after {result['steps']:,} steps, in "
        f"{duration(result['seconds'])}."
    ]
    for name in [name for name in metrics if f"{split}_{name}" in result][:3]:
        metric, key = metrics[name], f"{split}_{name}"
        ends = [result[f"{key}_{end}"] for end in ("low", "high") if f"{key}_{end}" in result]
        interval = f" (95% interval {metric.between(ends)})" if ends else ""
        lines.append(f"{metric.title} on the {split} split: {metric.shown(result[key])}{interval}")
    if count := len(result.get("warnings", ())):
        lines.append(f"Warnings: {count}. They stand above, and in the report.")
    if folder.report_path.exists():
        lines.append(f"The report is {workdir / folder.report_path.name}")
    return lines


def run(
    config: str,
    overrides: Mapping[str, str] | None = None,
    workdir: str | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    host_timeout: int = 100,
    json: bool = False,
) -> None:
    chosen = common.config_from(config, overrides)  # Mistakes here need not wait for JAX.
    from widecaps_jax import api, devices
    from widecaps_jax.experiment.run import train_and_hold
    from widecaps_jax.training import hosts

    hosts.join(coordinator, num_processes, process_id, host_timeout)
    workdir = workdir or (config if Path(config, "config.json").is_file() else None)
    folder = workdir or default_workdir(config, overrides or {}, bool(chosen.data.name))
    with hosts.loss_explained():
        result, held = train_and_hold(chosen, folder)
    is_for_a_person = sys.stdout.isatty() and not json
    if devices.is_first_host() and not is_for_a_person:
        print(dumps(result, indent=2), flush=True)
    api.add_report(result, folder, held)
    if devices.is_first_host() and is_for_a_person:
        print(*map(text.one_line, _for_a_person(result, Path(folder))), sep="\n")
