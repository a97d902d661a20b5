"""`inspector report` on synthetic jobs of 1 and 10 m²: CPU time, peak memory and file sizes.

Run it from the checkout: python -m benchmarks.report_scale
"""

import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.commands import run_metered
from benchmarks.synthetic_job import DEFECTS_PER_M2, build_area, write_job
from inspector import VERSION
from inspector.config.schema import Config
from inspector.messages import JobPlan
from inspector.messages.calibration import Calibration
from inspector.storage.job_header import JobHeader, build_model_cards
from inspector.storage.job_store import JobStore, PendingWrites

CONFIG = Config.model_validate({"devices": {"ring": {"bus": "none"}}})


def write_ended_job(job_directory, area_m2, days_ago=0, rotation_deg=0, stray_mm=None):
    """Write an ended job of `area_m2` into `job_directory`, with a stray pose at `stray_mm` if given."""
    started, plan = datetime.now(UTC) - timedelta(days=days_ago), JobPlan(area=build_area(area_m2))
    provenance = {"config": CONFIG, "calibration": Calibration(), "models": build_model_cards(CONFIG)}
    origin = {"requested": True, "previous": None, "boot_id": "", "version": VERSION}
    header = JobHeader(
        job=job_directory.name,
        plan=plan,
        started=started,
        slot_depth_mm=0.5,
        check_before=None,
        **provenance,
        **origin,
    )
    write_job(job_directory, header, area_m2, seed=days_ago, rotation_deg=rotation_deg)
    with closing(JobStore.open_for_writing(job_directory, header)) as store:
        store.save_writes(
            PendingWrites(trajectory_points=[(0, 0, stray_mm)] if stray_mm else [], ended=started)
        )
    return job_directory


def print_report_cost(name, *arguments):
    """Print the cost of `inspector report` with `arguments`, as `name`."""
    with tempfile.TemporaryDirectory() as output_directory:
        _, cpu_s, peak_mb, _ = run_metered("report", *arguments, "--out", output_directory)
        page_mb, all_mb = (
            sum(path.stat().st_size for path in Path(output_directory).glob(pattern)) / 1e6
            for pattern in ("*.html", "*")
        )
    print(f"{name:44} {cpu_s:6.1f} s {peak_mb:5.0f} MB  page {page_mb:5.1f} MB, all {all_mb:5.1f} MB")


def main(directory):
    """Measure reports on jobs written into `directory`."""
    for area_m2 in (1, 10):
        name = f"{area_m2} m², {DEFECTS_PER_M2 * area_m2:,} defects"
        later_job = write_ended_job(directory / f"now-{area_m2}", area_m2)
        earlier_job = write_ended_job(directory / f"then-{area_m2}", area_m2, days_ago=90, rotation_deg=1.5)
        print_report_cost(name, later_job)
        print_report_cost(f"{name}, with an earlier job", later_job, "--earlier", earlier_job)
    print_report_cost(
        "1 m², and a pose 100 mm away", write_ended_job(directory / "next-door", 1, stray_mm=350)
    )
    print_report_cost(
        "1 m², and a pose a kilometre away", write_ended_job(directory / "far", 1, stray_mm=1e6)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
