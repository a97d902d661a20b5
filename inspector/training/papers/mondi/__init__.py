"""The MONDI paper (Applied Sciences 12(15), 7613, 2022), reproduced on simulated images."""
