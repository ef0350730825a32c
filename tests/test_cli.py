import configparser
import os
import pty
import re
import subprocess
import sys
import termios

import pytest

import widecaps_jax
from tests import helpers
from tests.helpers import BARE, ROOT, train_flags
from widecaps_jax import main, text
from widecaps_jax.commands import train
from widecaps_jax.config import schema, values

BAD_ROUTERS = """
from widecaps_jax import routing
def a_tuple(votes): return tuple(routing.fm_routing(votes))
def flat(votes): return routing.fm_routing(votes)._replace(logit=votes.sum())
def greedy(votes, weights): ...
def odd_loss(votes): return routing.fm_routing(votes)
odd_loss.loss = "hinge"
"""


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--config.train.epoch=3", "Did you mean 'train.epochs'"),
        ("--config.learning_rate=3", "Did you mean 'optimizer.learning_rate'"),
        ("--config.train.epochs=0", "train.epochs must be at least 1"),
        ("--config.train.epochs=many", "train.epochs must be of type int"),
        ("--config.optimizer.learning_rate=1e999", "learning_rate must be at least"),
        ("--config.optimizer.name=adamww", "Did you mean 'adamw'"),
        ("--config.model.widths=16,32", "one value for each of model.depths"),
        ("--config.train.batch_size=18", "among 4 device.*such as 20"),
        ("--config.train.batch_size=400", "more than the 96 training images"),
        ("--config.data.path=nowhere", "nowhere does not exist"),
        ("--config.data.path=None", "names no data"),
        ("--config.train.init_from=nowhere", "nowhere does not exist"),
        ("--config=starcaps_mnist", "too small.*data.image_size"),
        ("--config=nowhere.py", "nowhere.py does not exist"),
        ("--config=quikstart", "Did you mean 'quickstart'"),
        ("--config=cifar10:v6", "Unknown variant 'v6'"),
        ("--config=custom:v1", "has no variants"),
        ("--wrokdir=x", "Did you mean '--workdir'"),
        ("--half", "train does not take --half"),
        ("--num_processes=2", "need --coordinator"),
        ("evl", "Did you mean 'eval'"),
        ("--config.model.routing=dinamic", "Did you mean 'dynamic'"),
        ("--config.model.routing=gone.py:f", "gone.py, which does not exist"),
        ("--config.model.routing=no.such.module:f", "could not be imported"),
        ("--config.model.routing=bad.py:flatt", "Did you mean 'flat'"),
        ("--config.model.routing=bad.py:a_tuple", "must return routing.Routed"),
        ("--config.model.routing=bad.py:flat", r"logit of shape \(1, 1, 1, 3\)"),
        ("--config.model.routing=bad.py:greedy", "needs weights"),
        ("--config.model.routing=bad.py:odd_loss", "'hinge'"),
        ("--config.model.routing_options.iterations=2", "option of the router 'fm'.*raw_pose"),
        ("--config.model.routing_options.raw_pose=yes", "must be of type bool"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line_and_writes_nothing(
    flag, message, cli, data_path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.py").write_text(BAD_ROUTERS)
    status, out, err = cli(*train_flags(data_path, "run"), flag)
    assert (status, out) == (2, "") and re.match(f"Error: .*{message}", err.splitlines()[-1])
    assert not (tmp_path / "run").exists()


def test_help_names_every_command_and_needs_no_jax():
    code = (
        "import sys; from widecaps_jax import main; main.main(['--help']); assert 'jax' not in "
        "sys.modules"
    )
    out = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert all(command in out for command in main._COMMANDS)


def test_summary(cli, data_path, trained):
    status, out, _ = cli("summary", f"--config={helpers.MICRO}", "--config.data.path", data_path)
    layers = re.findall(r"^(\w+) +([\d×]+) +(\d+ +)?([\d,]+)$", out, re.M)
    assert status == 0 and [row[0] for row in layers] == [
        "stem1",
        "stage1_layer1",
        "primary",
        "classes",
        "attention",
    ]
    assert (layers[2][1], layers[2][2].strip()) == ("4×4×2×16", "32")
    assert f"Parameters: {sum(int(row[3].replace(',', '')) for row in layers):,}\n" in out
    assert all(word in out for word in ("FLOPs", "MiB", "an epoch"))


def test_summary_of_a_named_data_set_downloads_nothing(cli):
    status, out, _ = cli(
        "summary",
        f"--config={helpers.MICRO}",
        "--config.data.name=cifar100",
        "--config.data.image_size=8",
    )
    assert status == 0 and "50,000 train" in out and "100×16" in out


def test_few_capsules_under_fm_get_a_warning(cli, data_path, tmp_path):
    changes = {"model.primary_stride": 8, "train.stop_after_steps": 1}
    assert "Warning: With only 2 capsules" in cli(*train_flags(data_path, tmp_path, changes))[2]


def test_a_terminal_gets_a_bar(data_path, tmp_path):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    termios.tcsetwinsize(theirs, (24, 120))
    command = [
        sys.executable,
        "-m",
        "widecaps_jax.main",
        *train_flags(data_path, tmp_path, BARE | {"train.stop_after_steps": 4}),
    ]
    subprocess.run(command, cwd=ROOT, stderr=theirs, check=True)
    shown = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    assert re.search(r"100% \|.*4/4 steps, .* left, loss \d.* images/s", shown)


def test_the_default_folder_changes_only_with_what_cannot_be_resumed():
    assert (
        str(
            train.default_workdir(
                "configs/cifar10.py:v1", {"train.epochs": "3", "data.path": "x"}, True
            )
        )
        == "runs/cifar10-v1"
    )
    assert (
        str(train.default_workdir("custom", {"model.routing": "em", "data.path": "a/pets/"}, False))
        == "runs/custom-pets-routing=em"
    )


def test_values_are_read_as_typed():
    typed = {
        "model.depths": "2,3",
        "model.widths": "[8]",
        "augment.flip": "false",
        "data.path": "1e3",
        "data.image_size": "None",
    }
    assert [values.parse_value(*item) for item in typed.items()] == [
        (2, 3),
        (8,),
        False,
        "1e3",
        None,
    ]


def test_configs_are_locked_except_for_the_routers_options():
    config = widecaps_jax.load_config("quickstart")
    config.model.routing_options.iterations = 2
    with pytest.raises(AttributeError):
        config.train.epoch = 3


@pytest.mark.parametrize(
    "value, cell",
    [("=1+1", "'=1+1"), ("'=x", "''=x"), ("@a", "'@a"), ("-1.5", "-1.5"), ("'tis", "'tis")],
)
def test_csv_cells_stay_text_and_come_back(value, cell):
    assert (text.to_cell(value), text.from_cell(cell)) == (cell, value)


def test_the_wheel_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        ".".join(path.parent.relative_to(ROOT).parts)
        for path in ROOT.glob("widecaps_jax/**/__init__.py")
    }
    assert set(setup["options"]["packages"].split()) == found | {"widecaps_jax.configs"}


def test_the_docs_list_every_config_key():
    page = (ROOT / "docs/configs.md").read_text(encoding="utf-8")
    for key, option in schema.OPTIONS.items():
        assert f"| `{key}` | `{option.default}` | {option.help}" in page
