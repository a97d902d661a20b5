"""Runs a command, and adds a line of JSON to its output: wall seconds, CPU seconds and the peak in MB.

It is a small program of its own, since Linux counts a child's peak memory from its parent's.
"""

import json
import resource
import subprocess
import sys
import time

start_s = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
wall_s, usage = time.perf_counter() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3]))
