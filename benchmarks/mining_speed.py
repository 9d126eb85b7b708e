"""The time and memory of mining a repository, the time for a tenth of its lines, and its likely secrets."""

import argparse
import resource
import time
from collections import Counter
from pathlib import Path

from eval_harness.records.code.files import code_files
from eval_harness.records.code.repository import Miner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = code_files(folder, Counter())
    for chosen in (files[::10], files):
        lines, started = sum(path.read_bytes().count(b"\n") for path in chosen), time.process_time()
        miner = Miner(folder, chosen, Counter())
        for number in range(len(chosen)):
            miner.index(number)
        count, seconds = sum(1 for _ in miner.records()), time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(f"{lines:,} lines: {count:,} records in {seconds:.1f} s of CPU, with a peak of {peak:.0f} MB")
    print(f"{len(miner.secrets):,} of {miner.parsed + len(miner.secrets):,} files have a likely secret")


if __name__ == "__main__":
    main()
