"""Turn text datasets into the token files that language-model trainers read."""

__version__ = "0.1.0"
