# Runs the real command of this name, showing the script's path where Slurm has the wrapper's.
PATH=${PATH//"${0%/*}:"/}
output=$("${0##*/}" "$@"; echo "/$?")
code=${output##*/} output=${output%/*}
printf %s "${output//"$ACAI_WRAPPER"/"$ACAI_SCRIPT"}"
exit "$code"
