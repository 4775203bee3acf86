"""A throwaway, real Slurm cluster in one folder."""
