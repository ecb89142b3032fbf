"""Runs many scenarios: `python -m tests.simulation --scenarios 100000`. `--first SEED` replays a failure."""

import argparse
import gc
from collections import Counter

from tests.simulation.scenario import open_simulator


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    options = parser.parse_args()

    coverage = Counter()
    gc.freeze()
    with open_simulator(coverage) as run_seed:
        for count, seed in enumerate(range(options.first, options.first + options.scenarios), 1):
            run_seed(seed)
            if count % 1000 == 0:
                print(f"{count} scenarios passed", flush=True)
    for case, count in sorted(coverage.items()):
        print(f"{count:>9}  {case}")
    print(f"All {options.scenarios} scenarios passed.")


if __name__ == "__main__":
    main()
