"""What a study is: its settings, its overrides, and its variants and sweep."""
