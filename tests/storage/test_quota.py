from inspector.storage.quota import enforce_quota, get_next_recording_path, list_recording_files


def test_files_past_number_9999_stay_in_order_and_within_the_quota(tmp_path):
    job_directory = tmp_path / "job"
    job_directory.mkdir()
    (job_directory / ".unrequested").touch()
    for suffix in ("9999", "10000", "0001 copy 2"):
        (job_directory / f"recording-{suffix}.mcap").write_bytes(bytes(100))
    assert [path.stem for path in list_recording_files(job_directory)] == [
        "recording-9999",
        "recording-10000",
    ]
    assert get_next_recording_path(job_directory).name == "recording-10001.mcap"
    assert enforce_quota(tmp_path, 150, ["job"], []).removed_job_ids == ["job"]
    assert {path.stem for path in job_directory.glob("*.mcap")} == {
        "recording-10000",
        "recording-0001 copy 2",
    }
