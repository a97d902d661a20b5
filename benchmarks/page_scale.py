"""The live page with 10 m² of map and 5,000 defects, and with a tenth of that.

The job is synthetic, and written to the store. The real service resumes it, and the real page shows it in
Chromium. Run it from the checkout: python -m benchmarks.page_scale [PITCH_MM], where 1 fills every cell.
"""

import sys
import time
from contextlib import closing

import psutil

from benchmarks.synthetic_job import DEFECTS_PER_M2, TRACK_MM, build_area, write_job
from inspector.bench.bench import run_bench
from inspector.bench.robot import Robot
from inspector.cli.page import serving_page
from inspector.client import Subscription
from inspector.storage.job_store import read_job
from tests.browser.chromium import evaluate_script, open_chromium

STEADY_S, ZOOM_STEP_COUNT = 10, 12
# Each step is timed to the frame after it, with the redrawing that follows once the view has settled.
LONGEST_FRAME_SCRIPT = f"""{{
  let longest = 0;
  for (let step = 0; step < {ZOOM_STEP_COUNT}; step++) {{
    document.getElementById(step < {ZOOM_STEP_COUNT} / 2 ? "zoom-in" : "zoom-out").click();
    for (let last = performance.now(), end = last + 300; last < end; ) {{
      await new Promise(requestAnimationFrame);
      longest = Math.max(longest, performance.now() - last);
      last = performance.now();
    }}
  }}
  return longest;
}}"""
RECORD_DEAD_TIME_SCRIPT = """new MutationObserver(() => {
  if (document.body.dataset.state === "dead") window.deadMs ??= Date.now();
}).observe(document.body, { attributes: true })"""


def get_cpu_s(process):
    """Return the CPU time that `process` has used."""
    return sum(process.cpu_times()[:2])


def measure_cpu_load(process):
    """Return the CPU load of `process` over the next seconds, as text."""
    before_s = get_cpu_s(process)
    time.sleep(STEADY_S)
    return f"{100 * (get_cpu_s(process) - before_s) / STEADY_S:.1f} % of a core"


def format_memory(process):
    """Return the memory of `process`, as text."""
    memory_info = process.memory_full_info()
    return f"{memory_info.rss / 1e6:.0f} MB resident ({memory_info.pss / 1e6:.0f} MB proportional)"


def time_condition(browser, start_s, condition):
    """Wait for the JavaScript `condition` in `browser`, and return the time since `start_s` as text."""
    while not evaluate_script(browser, condition):
        time.sleep(0.1)
    return f"{time.monotonic() - start_s:.1f} s"


def measure_page(browser, url, bench, defect_count):
    """Open `url` in `browser`, and print the cost of showing the `defect_count` defects of `bench`."""
    (page,) = (child for child in psutil.Process().children() if child.name() == "page")
    assessment = psutil.Process(bench.pid_of("assess"))
    print(f"  page's server, unwatched: {measure_cpu_load(page)}, {format_memory(page)}")
    before_s, start_s = [get_cpu_s(page), get_cpu_s(assessment)], time.monotonic()
    browser.get(url)
    goals = {"defects": f"rankedDefects.length == {defect_count}", "coverage": "coverage", "map": "isLoaded"}
    for name, goal in goals.items():
        print(f"  {name} shown after {time_condition(browser, start_s, f'!!(state.job.{goal})')}")
    print(f"  that took the page's server {get_cpu_s(page) - before_s[0]:.1f} s of CPU,", end=" ")
    print(f"and the service {get_cpu_s(assessment) - before_s[1]:.1f} s")
    print(f"  page's server, watched: {measure_cpu_load(page)}, {format_memory(page)}")
    print(f"  longest frame while zooming: {evaluate_script(browser, LONGEST_FRAME_SCRIPT):.0f} ms")
    browser.execute_cdp_cmd("HeapProfiler.collectGarbage", {})
    heap = browser.execute_cdp_cmd("Runtime.getHeapUsage", {})
    print(f"  browser's heap and buffers: {(heap['usedSize'] + heap['backingStorageSize']) / 1e6:.0f} MB")
    start_s = time.monotonic()
    browser.refresh()
    print(f"  a second browser has it all after {time_condition(browser, start_s, 'state.job.isLoaded')}")


def time_freeze_detection(browser, bench):
    """Print how soon `browser` shows that the service of `bench` has frozen.

    It is frozen just after a `health` message, which is the worst case.
    """
    evaluate_script(browser, RECORD_DEAD_TIME_SCRIPT)
    with closing(Subscription(bench.config.service.publish, "health")) as subscription:
        next(subscription)
    service = psutil.Process(bench.service.pid)
    service.suspend()
    frozen_s = time.time()
    time.sleep(2.5)
    service.resume()
    dead_s = evaluate_script(browser, "window.deadMs") / 1000
    print(f"  a frozen service is shown as dead after {dead_s - frozen_s:.2f} s")


def benchmark_area(browser, area_m2, pitch_mm):
    """Run all measurements in `browser` on a job of `area_m2`, with rows of cells `pitch_mm` apart."""
    with run_bench(optic=False) as bench, serving_page(bench.config, port=0) as site:
        with bench.connect() as client:
            job = client.start_job(f"{area_m2} m², synthetic", build_area(area_m2))
        bench.service.kill()  # so that the job stays open
        bench.service.join()
        job_directory, defect_count = bench.config.service.jobs_dir / job, DEFECTS_PER_M2 * area_m2
        with read_job(job_directory) as store:
            header = store.read_header()
        cell_count = write_job(job_directory, header, area_m2, cell_pitch_mm=pitch_mm)
        print(f"{area_m2} m², {cell_count:,} cells, {defect_count:,} defects (emulated ring at full rate)")
        bench.start_service()
        with bench.connect() as client, Robot(bench, client):
            client.fetch_summary()
            measure_page(browser, site.url, bench, defect_count)
            time_freeze_detection(browser, bench)


def main():
    """Measure jobs of 1 and 10 m²."""
    pitch_mm = int(sys.argv[1]) if len(sys.argv) > 1 else TRACK_MM
    with open_chromium() as browser:
        for area_m2 in (1, 10):
            benchmark_area(browser, area_m2, pitch_mm)


if __name__ == "__main__":
    main()
