"""200 kills at random moments of one emulated scan. It takes about 12 minutes."""

import sys

from inspector.bench.witness import match_flaws
from tests.support.crash_recovery import run_crash_recovery

if __name__ == "__main__":
    kill_count = int(sys.argv[1]) if sys.argv[1:] else 200
    recovery = run_crash_recovery(kill_count, seed=1)
    reported_count = sum(all(match) for match in match_flaws(recovery.scanned_flaws, recovery.result.defects))
    print(f"{kill_count} kills; still the same job: {recovery.is_same_job}")
    print(f"{len(recovery.scanned_flaws)} defects passed, {reported_count} reported")
    print(f"published and then lost: {len(recovery.lost_defects)}")
    print(f"never delivered to the client: {len(recovery.undelivered_defects)}")
    print(f"map cells lost: {recovery.lost_cell_count}")
    print(f"invented, or neither reported nor in a gap: {len(recovery.unaccounted)}")
    for match in recovery.unaccounted:
        print(" ", match)
