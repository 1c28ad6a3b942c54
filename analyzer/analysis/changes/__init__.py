"""What differs between two runs. In every pair, the good run comes first."""
