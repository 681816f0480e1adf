"""The parts that derivative rules share."""
