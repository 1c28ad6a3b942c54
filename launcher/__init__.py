"""Running a job on this machine, for `tracediff run` and `tracediff.testing`."""
