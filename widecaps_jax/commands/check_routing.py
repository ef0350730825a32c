"""`check-routing`: the conformance checks. Exits with 1 if any fails."""

from widecaps_jax import routing, text


def run(paths: list[str]) -> int:
    failed = False
    for spec in paths:
        result = routing.check_routing(spec)
        print(f"{spec}: {len(result.passed)} passed, {len(result.failures)} failed")
        for name in result.passed:
            print(f"  ok       {name}")
        for name in result.skipped:
            advice = f": {result.advice[name]}." if name in result.advice else ""
            print(f"  skipped  {name}{advice}")
        for problem in dict.fromkeys(result.failures.values()):
            names = [name for name, found in result.failures.items() if found == problem]
            print(f"  FAILED   {', '.join(names)}: {text.one_line(problem)}")
        failed |= bool(result.failures)
    return int(failed)
