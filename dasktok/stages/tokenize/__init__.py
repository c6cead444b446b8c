"""The first stage of `dasktok tokenize`: partitions of text become shards.

`stage.py` runs on the driver, and `task.py` on the workers.
"""
