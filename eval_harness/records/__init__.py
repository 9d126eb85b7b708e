"""Reading users' own records."""
