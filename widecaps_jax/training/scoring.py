"""The scores that a run ends with."""

from widecaps_jax import devices
from widecaps_jax.runs import outcomes
from widecaps_jax.runs.run_folder import Result, RunFolder
from widecaps_jax.targets.base import Detail
from widecaps_jax.training.experiment import Experiment
from widecaps_jax.training.loop import Loop


def _fitted_temperature(experiment: Experiment, loop: Loop) -> float | None:
    """None if the loss trains probabilities already, or there is nothing to fit it on."""
    target, split = experiment.info.target, loop.dataset.validation
    if split is None or target.temperature(experiment.config.loss.name, None):
        return None
    return target.fit_temperature(loop.forward(), split)


def final_scores(experiment: Experiment, loop: Loop, folder: RunFolder) -> Result:
    """Tests, unless the config says not to, and keeps what the report needs."""
    config, target = experiment.config, experiment.info.target
    name = "test" if config.train.evaluate_test else "validation"
    if (split := experiment.dataset.splits.get(name)) is None:
        return {}
    fitted = _fitted_temperature(experiment, loop)
    temperature = target.temperature(config.loss.name, fitted)
    forward = loop.forward(temperature or 1)
    answers = target.answers(
        forward, loop.dataset.splits[name], temperature is not None, Detail.usual
    )
    if devices.is_first_host():
        outcomes.save(folder.path, name, split, target, answers)
    result = target.as_result(target.score(answers, config, intervals=name == "test"), name)
    result |= {"temperature": fitted} if fitted else {}
    if name != "test":
        return result
    result |= {"test_examples": len(answers), **experiment.counts}
    return target.tested(result, answers, forward, loop.dataset, config)
