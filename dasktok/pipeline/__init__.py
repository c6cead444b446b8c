"""The job itself: plan, tokenize, merge, publish. `stages.py` holds the flow, and `run.py` what surrounds it."""
