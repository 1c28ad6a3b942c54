"""From paths and bytes to a Job."""
