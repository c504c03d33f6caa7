"""Writing and checking patterns in a device's memory, for the memory test and the stress test."""
