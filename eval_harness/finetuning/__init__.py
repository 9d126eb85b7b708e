"""Training rows in an LLM's own tokens, and what shows whether training on them did harm."""
