"""Files lent to the job's own Python and shell: standard library only, Python 3.8 or newer."""
