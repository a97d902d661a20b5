"""`inspector report`: its options, its output files and its errors."""

import json

import pytest

from inspector.config.loader import load_config
from inspector.messages import JobPlan
from inspector.report.schema import Report


@pytest.fixture
def run_report(invoke_inspector, monkeypatch, tmp_path):
    """Runs the command in a directory with no configuration. Returns stdout, or stderr if it fails."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))

    def run_command(*arguments, status=0):
        result = invoke_inspector("report", *arguments, status=status)
        return result.stderr if status else result.stdout

    return run_command


def test_installed_command_reports_a_job_from_the_configured_directory(
    run_inspector, write_job, make_defect, tmp_path
):
    write_job([make_defect(1, 50, 50)], plan=JobPlan(name="floor"), age_days=9)
    write_job([make_defect(1, 50, 50, 1.5)], plan=JobPlan(asset="Tank 3", operator="day shift"))
    (tmp_path / "robot.toml").write_text('[service]\njobs_dir = "jobs"\n')
    options = ("--config", tmp_path / "robot.toml", "--out", tmp_path / "out", "--asset", "Tank 4")
    output = json.loads(run_inspector("report", "--earlier", "floor", "--json", *options).stdout)
    assert (output["job"], output["outcome"]) == ("job-2", "defects")
    assert sorted(output["files"]) == sorted(map(str, (tmp_path / "out").iterdir()))
    report = Report.model_validate_json((tmp_path / "out" / "report-job-2.json").read_bytes())
    assert (report.format_version, report.plan.asset, report.plan.operator) == (1, "Tank 4", "day shift")
    assert report.defects[0].change.kind == "grown"
    assert "Tank 3" in (tmp_path / "out" / "report-job-2.html").read_text(encoding="utf-8")


def test_existing_report_is_replaced_only_with_overwrite(run_report, write_job, tmp_path):
    write_job()
    assert "No reportable defect" in run_report()
    html_path = tmp_path / "report-job-1.html"
    html_path.write_text("signed")
    assert "--overwrite" in run_report(status=2)
    assert html_path.read_text() == "signed"
    run_report("--overwrite")
    assert html_path.read_text(encoding="utf-8").startswith("<!DOCTYPE html>")


def test_threshold_and_pictures_options_are_applied(run_report, write_job, make_defect, tmp_path):
    depths_mm = (0.5, 1, 1.5, None)
    write_job(
        [make_defect(number, 40 * number, 50, depth_mm) for number, depth_mm in enumerate(depths_mm, 1)]
    )
    output = json.loads(run_report("--threshold", 50, "--pictures", 1, "--json"))
    assert output["headline"] == "3 reportable defects"
    assert "shown for 2 of the 3 reportable" in (tmp_path / "report-job-1.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (("job-1", "--earlier", "job-2"), "swap the two jobs"),
        (("job-2", "--earlier", "job-2"), "the job that is being reported"),
        (("job-3", "--earlier", "job-1"), "wall thickness: expected 6 mm, got 2 mm"),
        (("job-9",), "nor the id or name"),
        (("--threshold", "nan"), "0 to 100"),
        (("--threshold", "101"), "0 to 100"),
        (("--asset", "x" * 201), "--asset: String should have at most 200"),
        (("--notes", "\udcb5"), "--notes"),
        (("--out", "jobs/job-1/job.sqlite"), "File exists"),
        (("--config", "absent.toml"), "No such file"),
    ],
)
def test_invalid_arguments_give_a_one_line_error_and_no_files(
    run_report, write_job, tmp_path, arguments, expected_text
):
    (tmp_path / "thick.toml").write_text("[rig.ring]\nplate_thickness_mm = 6\n")
    write_job(age_days=9)
    write_job()
    write_job(config=load_config(tmp_path / "thick.toml"))
    (line,) = run_report(*arguments, status=2).splitlines()
    assert expected_text in line
    assert not list(tmp_path.glob("*report*"))


def test_write_failure_leaves_no_files(run_report, write_job, tmp_path):
    write_job()
    (tmp_path / ".report-job-1-gaps.csv.new").symlink_to("/dev/full")
    assert "No space left" in run_report(status=2)
    assert not list(tmp_path.glob("*report*"))


def test_job_id_is_sanitized_in_file_names(run_report, write_job, tmp_path):
    run_report(write_job(job='../a"b'), "--out", "out")
    assert (tmp_path / "out" / "report-___a_b.html").exists()
