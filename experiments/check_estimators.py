"""Runs scikit-learn's estimator checks on both estimators, with a small network.

python -m experiments.check_estimators
"""

import collections
import sys

from sklearn.utils import estimator_checks

from widecaps_jax import CapsuleClassifier, CapsuleRegressor, compiled, process

SMALL = {
    "model.stem_widths": (16,),
    "model.depths": (),
    "model.widths": (),
    "optimizer.name": "adamw",
}


def main() -> int:
    process.keep_compiled_code()
    failures = 0
    for kind in (CapsuleClassifier, CapsuleRegressor):
        with compiled.sharing():
            estimator = kind(epochs=20, settings=SMALL)
            results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
        print(kind.__name__, dict(collections.Counter(x["status"] for x in results)), flush=True)
        for result in (x for x in results if x["status"] == "failed"):
            print(f"  {result['check_name']}: {str(result['exception'])[:300]}", flush=True)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
