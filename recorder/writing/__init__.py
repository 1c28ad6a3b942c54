"""Getting records into the trace file."""
