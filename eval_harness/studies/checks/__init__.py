"""The contracts of encodings and tasks. The built-in ones are tested with them, and so is every plug-in."""
