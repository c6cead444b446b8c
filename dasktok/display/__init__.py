"""What a run shows while it works. The pipeline feeds a Tracker, and every display only reads it."""
