"""The real pool and scheduler in one thread, on a clock that skips, under a seed's events."""
