"""`attack`: the accuracy when every pixel may change by up to ε."""

from collections.abc import Mapping
from json import dumps

from widecaps_jax import errors
from widecaps_jax.analysis import attacks
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.commands import common
from widecaps_jax.log import log
from widecaps_jax.runs.loading import load


def run(
    model: str,
    epsilon: float,
    steps: int = attacks.STEPS,
    examples: int = attacks.EXAMPLES,
    source: str | None = None,
    data: str | None = None,
    json: bool = False,
    routing: str | None = None,
    trust_code: bool = False,
    overrides: Mapping[str, str] | None = None,
) -> None:
    if not 0 <= epsilon <= 1:
        raise errors.UserError(
            f"--epsilon is for pixels in 0..1, so it cannot be {epsilon:g}. 8 of 255 is 0.031."
        )
    trained = load(model, routing=routing, trust_code=trust_code)
    other = load(source, trust_code=trust_code) if source else None
    chosen = examples_for(trained, data, common.parsed(overrides)).limited(examples, seed=0)
    found = attacks.Attacker(trained, chosen, other).measure(epsilon, steps)
    if json:
        print(dumps(found))
    else:
        titles = {
            "clean_accuracy": "None",
            "accuracy": "FGSM" if steps == 1 else f"PGD, {steps} steps",
            "transfer_accuracy": f"The same, made on {source or 'a substitute'}",
            "worst_accuracy": "The worse of the two, image by image",
        }
        header = [f"Attack within {epsilon:g}, on {found['examples']:,} images", "Accuracy"]
        common.print_table([header, *([name, f"{found[k]:.2%}"] for k, name in titles.items())])
    if found["masked_gradients"]:
        log.warning(
            "The attack made on another network did more harm than the one on this model's own "
            "gradients, so those mislead. The model is at most as robust as the lowest figure."
        )
