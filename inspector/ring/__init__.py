"""Processing for the ring of magnetometers: from raw readings to a map, coverage and sized defects."""
