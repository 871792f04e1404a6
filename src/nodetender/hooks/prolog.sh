#!/bin/sh
# nodetender-prolog: a PrologSlurmctld. Its work is done by nodetender-prolog-wait, which is in Python.
#
# Starting Python for each of an array's tasks is too dear. So the prologs of one node leave a ticket and take
# turns, and whoever's turn it is waits for all that had a ticket by then. Any exit but 0 requeues the job.

tool() { PATH=/usr/bin:/bin "$@"; } # Slurm gives no PATH

wait_for_nodes() {
    program=$(tool readlink -f "$0")
    NODETENDER_PROLOGS=$1 "$program-wait" 9>&-
    exit 0
}

node=${SLURM_JOB_NODELIST-}
case $node in "" | *[!A-Za-z0-9_.-]*) wait_for_nodes ;; esac

# After a site's script, some of Slurm's limit is gone, and another prolog's turn might outlast the rest.
read -r status </proc/$$/stat
set -- ${status##*) }
[ "${3-}" = $$ ] || wait_for_nodes

user=$(tool id -u)
folder=/tmp/nodetender-prolog-$user
[ -e "$folder" ] || tool mkdir -m 700 "$folder" 2>/dev/null
[ ! -L "$folder" ] && [ "$(tool stat -c %u:%f "$folder")" = "$user:41c0" ] || wait_for_nodes # drwx------

queue=$folder/${SLURM_CLUSTER_NAME-}@$node@
{ true >"$queue$$" && command exec 9>"$queue" && tool flock 9; } 2>/dev/null || wait_for_nodes
[ -e "$queue$$" ] || exit 0

set -- "$queue"?*
prologs=
for ticket; do prologs="$prologs ${ticket##*@}"; done
(wait_for_nodes "$prologs")
tool rm -f "$@"
exit 0
