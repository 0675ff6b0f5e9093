"""The version, kept apart so that `--version` imports nothing else."""

VERSION = "0.2.0"
