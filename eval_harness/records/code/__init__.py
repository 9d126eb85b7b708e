"""Records from a repository: a name is defined in one place, and must be recalled where it is used."""
