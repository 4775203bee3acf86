# The last step before the command, on the host or in the image: lend acai to its Python.
# This comes after the image's own %environment, so a PYTHONPATH set there is kept.
export ACAI_LENT="${0%/*}"
export PYTHONPATH="$ACAI_LENT${PYTHONPATH:+:$PYTHONPATH}"
# With pipefail, `python train.py | tee log` fails when the training does.
command -v bash >/dev/null && exec bash -o pipefail -c "$1"
exec sh -c "$1"
