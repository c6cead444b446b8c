"""`dasktok build`: a recipe, what is stale in it, the build, and its lock file. It is a layer over `run`."""
