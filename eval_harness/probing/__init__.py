"""Running a probe: its variants, the plan of its rows, and the loop that scores them. `rows/` builds the rows."""
