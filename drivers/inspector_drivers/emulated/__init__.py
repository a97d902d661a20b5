"""An emulator for each device. It replaces the layer below the driver, so the real driver runs."""
