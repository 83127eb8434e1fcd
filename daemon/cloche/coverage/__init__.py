"""Adding up what the files of a run covered, reused ones included."""
