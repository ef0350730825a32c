"""Rewrites the tables of `PAGES`, and their curves, from stored results.

It also rewrites the table of keys in docs/configs.md.

python -m experiments.write_results

A table stands between `<!-- NAME -->` and `<!-- end -->`, for experiments/sweeps/NAME.py. That file
may set PUBLISHED, which gives other people's figure for a row, and MEASURES, the columns to
show. The names `published` and `benchmark` are what `python -m experiments.reproduce` wrote, and
those that begin with `protocol` are from `python -m experiments.run_protocol`.
"""

import itertools
import re
import runpy
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from widecaps_jax import plots
from widecaps_jax.config import schema
from widecaps_jax.studies import comparison, grid, protocol, results, summary, typeset
from widecaps_jax.studies.search import Search

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
_FULL = (HERE / "results" / "README.md", protocol.STORED / "README.md")
PAGES = (DOCS / "results.md", DOCS / "speed.md", *_FULL)
_REPRODUCED = HERE / "results" / "published"
_MEASURES = ("test_accuracy", "validation_accuracy")
# The scores that answer each claim. Differences are of the last.
_CLAIMS = {
    "protocol_upright": ("upright",),
    "protocol_turns": ("turned", "tilted"),
    "protocol_rotated": ("rotated",),
    "protocol_affine": ("shifted", "affine"),
    "protocol_overlap": ("both", "found"),
    "protocol_attacks": ("fgsm", "attacked"),
    "protocol_shots10": ("shots10",),
    "protocol_shots100": ("shots100",),
}
_BLOCK = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def _definition(name: str) -> str:
    return str(HERE / "sweeps" / f"{name}.py")


def _made(cell: grid.Cell, row: results.Row) -> bool:
    """`train.dtype=auto` depends on the hardware, so a run may have named either of its types."""
    types = ("float32", "bfloat16") if cell.config.train.dtype == "auto" else ()
    return cell.made(row) or any(cell.changed({"train.dtype": t}).made(row) for t in types)


def rows_of(name: str) -> list[results.Row]:
    """In the sweep's own order. Each must come from the config as it is today."""
    stored = {row["run"]: row for row in results.read_rows(HERE / "results" / name / "results.csv")}
    defined = grid.load_grid(_definition(name))
    cells = [cell for cell in defined.cells({}) if cell.name in stored]
    if search := Search.of(defined.search):
        cells = search.settled(cells, HERE / "results" / name)
    if stale := [c.name for c in cells if not _made(c, stored[c.name])]:
        raise SystemExit(f"The config of {name} has changed since these ran: {', '.join(stale)}")
    return [stored[cell.name] for cell in cells]


def _measures(name: str) -> tuple[str, ...]:
    return runpy.run_path(_definition(name)).get("MEASURES", _MEASURES)


def _baseline(name: str) -> str | None:
    return grid.load_grid(_definition(name)).baseline


def _sweep_table(name: str) -> str:
    rows = rows_of(name)  # Their times are from many machines that did other work too.
    header, *body = summary.table(rows, _measures(name), _baseline(name), timed=False)
    if published := runpy.run_path(_definition(name)).get("PUBLISHED"):
        header.append("Published %")
        body = [[*line, str(published.get(line[0], ""))] for line in body]
    hardware = "; ".join(dict.fromkeys(row["hardware"] for row in rows))
    return f"{typeset.markdown([header, *body])}\nOn {hardware}.\n"


def _published_table() -> str:
    """The rows that have been run, and a sentence on the others."""
    done = {row[grid.VARIANT]: row for row in rows_of("published") if row["status"] == results.DONE}
    figures = runpy.run_path(_definition("published"))["PUBLISHED"]
    lines = [["Config", "Test %, and any 95% interval", "Published %", "Parameters", "Hardware"]]
    for spec, row in done.items():
        mean, *ends = (row[f"test_accuracy{end}"] for end in ("", "_low", "_high"))
        interval = " to ".join(f"{100 * float(end):.1f}" for end in ends if end)
        ours = f"{100 * float(mean):.2f}" + (f" ({interval})" if interval else "")
        lines.append([spec, ours, figures[spec], f"{int(row['parameters']):,}", row["hardware"]])
    others = ", ".join(f"`{spec}`" for spec in figures if spec not in done)
    return typeset.markdown(lines) + (f"\nThese have not been run: {others}.\n" if others else "")


def _gains_table() -> str:
    """Of each claim, the gains over the matched CNNs without their intervals."""
    stored, columns = comparison.Comparison.stored(), []
    for keys in _CLAIMS.values():
        columns.append({line[0]: line[len(keys) + 1] for line in stored.claim(keys)[1:]})
    header = ["Router", *(comparison.SCORES[keys[-1]].title for keys in _CLAIMS.values())]
    lines = [
        [name, *(re.sub(r" \(.*\)", "", column[name]) for column in columns)]
        for name, (_, loss) in protocol.ROWS.items()
        if loss
    ]
    return typeset.markdown([header, *lines])


def _table(name: str) -> str:
    if name in _CLAIMS:
        return typeset.markdown(comparison.Comparison.stored().claim(_CLAIMS[name]))
    if name == "protocol_gains":
        return _gains_table()
    if name == "protocol_quick":
        return typeset.markdown(comparison.Comparison.stored().overview(keys=protocol.QUICK))
    if name == "protocol_costs":
        return typeset.markdown(comparison.Comparison.stored().costs())
    if name == "benchmark":
        table = _REPRODUCED / "benchmark.md"
        return table.read_text(encoding="utf-8") if table.exists() else ""
    return _published_table() if name == "published" else _sweep_table(name)


def with_current_tables(page: str) -> str:
    return _BLOCK.sub(lambda found: f"<!-- {found[1]} -->\n{_table(found[1])}<!-- end -->", page)


@plots.styled
def _curve(path: Path) -> Figure:
    points = np.genfromtxt(path, delimiter=",", names=True)
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    labels = {"loss": "training loss", "accuracy": "training accuracy", "learning_rate": "rate"}
    for axis, (key, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        plots.draw_lines(axis, {"": (points["epoch"], points[key])}, "epoch", label)
    return figure


def with_current_keys(page: str) -> str:
    """docs/configs.md ends with its table of keys."""
    rule = "| Key | Default | Meaning |\n|---|---|---|\n"

    def line(key: str, option: schema.Option) -> str:
        choices = ", ".join(f"`{choice}`" for choice in option.choices)
        meaning = option.help + f" One of {choices}." * bool(choices)
        return f"| `{key}` | `{option.default}` | {meaning} |\n"

    return page.partition(rule)[0] + rule + "".join(itertools.starmap(line, schema.OPTIONS.items()))


def main() -> None:
    keys = DOCS / "configs.md"
    keys.write_text(with_current_keys(keys.read_text(encoding="utf-8")), encoding="utf-8")
    for path in PAGES:
        page = with_current_tables(path.read_text(encoding="utf-8"))
        path.write_text(page, encoding="utf-8")
        for name in re.findall(r"images/(curve-[\w-]+)\.png", page):
            curve = _curve(_REPRODUCED / f"{name}.csv")
            (DOCS / "images" / f"{name}.png").write_bytes(plots.png(curve))


if __name__ == "__main__":
    main()
