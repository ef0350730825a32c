"""`report`: writes a run's or a cross-validation's `report.html` again."""

from widecaps_jax import text
from widecaps_jax.analysis import report
from widecaps_jax.runs.run_folder import RunFolder
from widecaps_jax.studies import crossval, crossval_report


def run(workdir: str, routing: str | None = None, trust_code: bool = False) -> None:
    folder = RunFolder(workdir)
    if crossval.lives_in(folder.path):
        crossval_report.write(folder.path)
    else:
        report.write_report(folder, routing, trust_code=trust_code)
    print(text.one_line(str(folder.report_path)))
