"""Every way to submit gives what the real sbatch gives."""

import pytest
from twins import BASH

JOB = f"""{BASH}#SBATCH --job-name=named --time=5   # a comment
#SBATCH -c2

# more comments
#SBATCH --mem=300M --comment="it's mine"
printf '[%s]' "$@"; echo
echo $SLURM_JOB_NAME $PWD $SLURM_SUBMIT_DIR ${{A-unset}} ${{B-unset}} $SLURM_ARRAY_TASK_ID
echo to stderr >&2
cmp "$0" "$SLURM_SUBMIT_DIR/job.sh" && exit ${{CODE:-0}}
"""
FILES = {
    "job.sh": JOB,
    "sub/bare.sh": f"{BASH}echo $SLURM_JOB_NAME $PWD",
    "late.sh": f"{BASH}echo hello\n#SBATCH --time=1\n#PBS -N from-pbs\n",
    "het.sh": f"{BASH}#SBATCH -t5\n#SBATCH hetjob\n#SBATCH -t5\nsrun echo a : true\n",
    "only-tests.sh": f"{BASH}#SBATCH --test-only\ntrue\n",
    "crlf.sh": "#!/bin/bash\r\ntrue\r\n",
    "no-shebang.sh": "true\n",
    "quote.sh": f'{BASH}#SBATCH -J "open\ntrue\n',
    "stray.sh": f"{BASH}#SBATCH stray\ntrue\n",
}
SUBMITS = [
    "sbatch job.sh one 'two words' '' '$(x)' --time=1 -H",
    "sbatch < job.sh",
    "sbatch < sub/bare.sh",
    "sbatch <(cat sub/bare.sh)",
    "sbatch --wrap 'echo $0 $SLURM_JOB_NAME; exit 3'",
    "sbatch -J x --wra=$'#SBATCH --time=1\\necho a'",
    "sbatch --parsable ./job.sh",
    "CODE=5 sbatch --wait job.sh",
    "sbatch -W --wrap 'kill -SEGV $$'",
    "sbatch -Q job.sh",
    "CODE=4 sbatch -QW --parsable job.sh",
    "sbatch -D sub bare.sh",
    "sbatch --chdir=$PWD/sub -o out.txt -e err.txt job.sh",
    "cd sub; sbatch ../job.sh",
    "PATH=$PWD/sub:$PATH sbatch bare.sh",
    "A=1 sbatch --export=NONE job.sh",
    "A=1 B=2 sbatch --export A,CODE=0 job.sh",
    "A=1 sbatch --export=ALL,B=3 job.sh",
    "sbatch --array=1-3%2 job.sh",
    "sbatch -W -a 0-2 --wrap 'exit $SLURM_ARRAY_TASK_ID'",
    "sbatch -d afterok:$(sbatch --parsable --wrap 'sleep 1; echo a > a') --wrap 'cat a'",
    "sbatch het.sh",
    "sbatch -c1 -t5 : -c2 -t5 sub/bare.sh",
    "sbatch --job-n short --time=3 --cpus-per-t 1 --no-req -- job.sh",
    "sbatch -Ot2 -Jjoined --exclusive=user --nice job.sh",
    "SBATCH_JOB_NAME=from-env SBATCH_TIMELIMIT=7 SBATCH_OUTPUT=env.log sbatch job.sh",
    "sbatch late.sh",
    "umask 027; ulimit -Sn 99; sbatch --wrap 'umask; ulimit -n; grep ^Sig[BI] /proc/self/status'",
    "f() { echo exported; }; export -f f; sbatch <<< $'#!/bin/bash\\nf'",
    "echo 'echo sourced' > env; BASH_ENV=$PWD/env sbatch sub/bare.sh",
]
SUBMITS_NOTHING = [
    "sbatch --test-only job.sh 2>&1 | sed 's/Job [0-9]*//'",
    "sbatch only-tests.sh 2>&1 | sed 's/Job [0-9]*//'",
    "sbatch --version",
    "sbatch --help",
    "sbatch --no-such-option job.sh",
    "sbatch --tim job.sh < /dev/null",
    "sbatch -p nowhere job.sh",
    "SLURM_EXIT_ERROR=7 sbatch -p nowhere job.sh",
    "sbatch --wrap true job.sh",
    "sbatch -t",
    "sbatch missing.sh",
    "sbatch sub",
    "sbatch < /dev/null",
    "sbatch < crlf.sh",
    "sbatch <(cat no-shebang.sh)",
    *(f"sbatch {name}.sh" for name in ("crlf", "no-shebang", "quote", "stray")),
]


@pytest.mark.parametrize("line", SUBMITS)
def test_a_submission_is_the_same_and_is_tracked_to_its_end(twins, line):
    twins.set_up(FILES)
    assert twins.same(line).keys() > FILES.keys()
    me = twins.ours
    runs = me.ls()
    assert len(runs) == line.count("sbatch")
    me.acai("wait", *(run["id"] for run in runs), code=None)
    states = {row.split("|")[0].lower() for row in twins.seen["accounting"]}
    for run in me.ls():
        assert run["state"] == ("failed" if "failed" in states else "completed")
        assert run["name"] in {row.split("|")[0] for row in twins.seen["jobs"]} | {"late.sh"}
        assert run["code"] == "unchanged"
    assert not list((me.store / "unpacked").iterdir())


@pytest.mark.parametrize("line", SUBMITS_NOTHING)
def test_sbatchs_own_answers_and_errors_come_through_and_leave_no_run(twins, line):
    twins.set_up(FILES)
    twins.same(line)
    assert twins.seen["stdout"] or twins.seen["stderr"]
    assert not list(twins.ours.store.glob("runs/*"))


def test_an_option_of_a_sites_plugin_is_passed_on_with_its_value(new_cluster, on_slurm):
    me = on_slurm
    plugin = """
        #include <stddef.h>
        const char plugin_name[] = "site", plugin_type[] = "spank";
        const unsigned plugin_version = %d;
        static int take(int value, const char *text, int remote) { return 0; }
        struct { char *name, *value, *help; int has_value, id; void *take; } spank_options[] = {
            {"site-pool", "NAME", "A pool", 1, 0, take}, {"site-flag", NULL, "A flag", 0, 1, take},
            {NULL}};
        int spank_option_register(void *, void *);
        int slurm_spank_init(void *spank, int count, char **words) {
            return spank_option_register(spank, spank_options)
                || spank_option_register(spank, spank_options + 1); }
    """
    major, minor, patch = map(int, me.sh("sbatch -V").split()[-1].split("."))
    text = plugin.replace("spank_options", "options") % (major << 16 | minor << 8 | patch)
    me.write({"site.c": text, "plugins": f"required {me.home}/site.so\n"}, me.home)
    me.sh("cc -shared -fPIC ~/site.c -o ~/site.so")
    me.use(new_cluster(accounting=False, extra=[f"PlugStackConfig={me.home}/plugins"]))
    me.write({"job.sh": f'{BASH}echo "$@"'})
    for options in ("--site-pool a --site-flag", "--site-flag --site-po job.sh"):
        me.sh(f"acai sbatch -W {options} job.sh x")
        assert me.log(me.ls()[0]) == "x\n"


def test_directives_after_the_first_command_are_named(on_slurm):
    on_slurm.write(FILES)
    assert "ignores #SBATCH after the first command, as on line 3" in (
        on_slurm.acai("sbatch", "late.sh").stderr
    )


def test_the_id_is_printed_and_tracked_at_once_under_wait(on_slurm):
    me = on_slurm
    with me.start("acai", "sbatch", "-W", "--parsable", "--wrap", "sleep 60") as waiter:
        job_id = waiter.stdout.readline().strip()
        me.acai("cancel", job_id)
    assert me.ended({"id": job_id})["state"] == "cancelled"
