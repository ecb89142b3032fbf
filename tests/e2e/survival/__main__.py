"""Kill a real host repeatedly during keyed writes: `python -m tests.e2e.survival --kills 200`."""

import argparse
import random
import tempfile
from pathlib import Path

from tests.e2e.survival.kill_run import TAB_COUNT, KillRun
from tests.e2e.survival.site import start_counter_site


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as directory,
        start_counter_site(Path(directory)) as (host, browser, site),
    ):
        for _ in range(TAB_COUNT):
            browser.open_tab(site.url)
        kill_run = KillRun(host, site, random.Random(options.seed))
        for count in range(1, options.kills + 1):
            kill_run.kill_and_verify()
            if count % 10 == 0:
                print(f"{count} kills survived", flush=True)
    for label, count in sorted((kill_run.event_counts + kill_run.verify_writes()).items()):
        print(f"{count:>7}  {label}")
    print("No duplicate write, no lost execution, no false not_started.")


if __name__ == "__main__":
    main()
