"""What the families' linear solvers share."""
