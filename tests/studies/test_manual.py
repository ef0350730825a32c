"""docs/study.md, command by command."""

import csv
import re
import shlex

from tests import helpers
from tests.studies.test_crossval import write_patients
from tests.training.test_pretrained import write_resnet


def test_the_page_leads_from_a_folder_to_its_tables_and_figures(cli, tmp_path, monkeypatch):
    page = (helpers.ROOT / "docs/study.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    write_patients(tmp_path / "scans", patients=30, slices=2)
    offline = [f"--config.model.backbone={write_resnet(tmp_path / 'resnet')}"]
    monkeypatch.chdir(tmp_path)
    for line in script.splitlines():
        extra = [*offline, "--config.train.epochs=1"] * ("--config=" in line)
        status, out, err = cli(*shlex.split(line)[1:], *extra)
        assert status == 0, err
    assert len(out.splitlines()) == 61

    folder = tmp_path / "runs/capsules"
    promised = re.findall(r"`(\w+\.(?:html|md|tex|csv|json))`", page)
    assert len(promised) == 7
    for name in [*promised, "roc.pdf", "precision_recall.png", "calibration.png"]:
        assert (folder / name).stat().st_size
    folds = []
    for name in ("capsules", "control"):
        with open(tmp_path / "runs" / name / "predictions.csv", newline="") as file:
            folds.append({row["path"]: row["fold"] for row in csv.DictReader(file)})
    assert len(folds[0]) == 60 and folds[0] == folds[1]
