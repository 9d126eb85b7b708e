"""Text in an LLM's own tokens: encoding it, counting it, and the rows that are made of it."""
