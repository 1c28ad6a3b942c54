"""Small real jobs, broken and healthy. expected.toml holds the right answer for each."""
