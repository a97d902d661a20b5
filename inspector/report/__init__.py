"""The inspection report of a job, as HTML, JSON and CSV."""
