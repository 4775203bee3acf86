"""Freeze, run, track and reproduce machine-learning experiments on Slurm."""

from acai_hpc.agent.lent.acai_client import log

__all__ = ["log"]
