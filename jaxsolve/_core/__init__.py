"""Arguments, statuses, scaling and limits."""
