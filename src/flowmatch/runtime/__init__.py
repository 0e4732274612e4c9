"""The machine: devices, memory, processes and signals."""
