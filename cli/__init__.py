"""The `tracediff` command: one module for each of its commands."""
