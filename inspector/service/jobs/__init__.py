"""The state of the open job in the main process: poses, detection, calibration and remanence."""
