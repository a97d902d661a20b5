"""Readers and writers of users' files: tables, scans, images and known defects."""
