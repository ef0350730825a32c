"""`attack`: the accuracy when every pixel may change by up to ε."""

from collections.abc import Mapping
from json import dumps

from widecaps_jax import errors
from widecaps_jax.analysis import attacks
from widecaps_jax.analysis.examples import examples_for
from widecaps_jax.commands import common
from widecaps_jax.model import load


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
        return
    titles = {
        "APGD-CE": f"APGD-CE, {steps} steps",
        "APGD-T": "APGD-T, towards each of the likeliest wrong classes",
        "Transfer": f"Transfer from {source or 'a substitute'}",
        "Square": "Square, without gradients",
    }
    rows = {"None": found["clean_accuracy"]}
    rows |= {titles.get(stage, stage): left for stage, left in found["stages"].items()}
    print(
        f"Accuracy {found['accuracy']:.2%} on {found['examples']:,} images, under "
        f"{'FGSM' if steps == 1 else 'attack'} within {epsilon:g}\n"
    )
    header = ["Attacks, one after another", "Still right"]
    common.print_table([header, *([name, f"{left:.2%}"] for name, left in rows.items())])
    if found["masked_gradients"]:
        print("\nThis model's gradients mislead: attacks that do not use them did more harm.")
