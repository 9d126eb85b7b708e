"""What a run trains on and is tested by: a task of symbols, a probe, or a user's records."""
