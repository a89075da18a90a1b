"""What a run, a check or a comparison found, and the ways to show it."""
