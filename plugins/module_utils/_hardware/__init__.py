"""Everything that reads or drives hardware. It returns plain readings, and judges nothing."""
