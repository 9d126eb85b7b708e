"""A transformers model in this process: loading it, and scoring it as its own `generate` would answer."""
