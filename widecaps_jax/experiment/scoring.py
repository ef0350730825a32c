"""The scores that a run ends with."""

from widecaps_jax import devices, reports
from widecaps_jax.experiment.resolve import Experiment
from widecaps_jax.runs import outcomes
from widecaps_jax.runs.run_folder import Result, RunFolder
from widecaps_jax.tasks.base import Detail
from widecaps_jax.tasks.classes import Classes
from widecaps_jax.training.loop import Loop


def _fitted_temperature(experiment: Experiment, loop: Loop) -> float | None:
    """None if the loss trains probabilities already, or there is nothing to fit it on."""
    task, split = experiment.info.task, loop.job.dataset.validation
    if split is None or task.temperature(experiment.config.loss.name, None):
        return None
    return task.fit_temperature(loop.forward(), split)


def final_scores(experiment: Experiment, loop: Loop, folder: RunFolder) -> Result:
    """Tests, unless the config says not to, and keeps what the report needs."""
    config, task = experiment.config, experiment.info.task
    name = "test" if config.train.evaluate_test else "validation"
    if (split := experiment.dataset.splits.get(name)) is None:
        return {}
    fitted = _fitted_temperature(experiment, loop)
    temperature = task.temperature(config.loss.name, fitted)
    forward = loop.forward(temperature or 1)
    examples = loop.job.dataset.splits[name]  # Under a frozen backbone, its images are features.
    answers = task.answers(forward, examples, temperature is not None, Detail.usual)
    answers = reports.of(task).illustrated(answers, examples, forward)
    if devices.is_first_host():
        outcomes.save(folder.path, name, split, task, answers)
    result = task.as_result(task.score(answers, config.train.positive_class, name == "test"), name)
    result |= {"temperature": fitted} if fitted else {}
    if name != "test":
        return result
    result |= {"test_examples": len(answers), **experiment.counts}
    if config.train.flip_average and isinstance(task, Classes):
        result["test_accuracy_flip_averaged"] = task.flip_averaged(forward, examples)
    return task.tested(result, answers, experiment.dataset, bool(config.data.folds))
