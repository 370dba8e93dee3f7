"""`python -m fuseline embed`: from a file or folder to shards of vectors."""
