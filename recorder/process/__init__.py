"""The process around the job: who it is, whether it lives, and how it ends."""
