"""Trains the ring's detector and sizer on simulated scans."""
