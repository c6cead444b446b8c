"""A job from start to end: starting it, forecasting it, and running it under a lease."""
