"""What the traces say: a job, its traces, their collectives and groups."""
