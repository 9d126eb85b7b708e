"""Studies: what one is, and doing its runs. That is resolving their settings, training, testing and continuing."""
