"""What a writer and a reader must agree on. The analyzer imports no other folder."""
