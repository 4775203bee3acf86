"""All that knows Slurm's words: the script compiler, its commands and its states."""
