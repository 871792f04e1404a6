# On the head, once qmaster runs: one queue, on the hosts of @allhosts.
# $1: the slots of each host. Then the hosts that are there from the start.
set -eu
slots=$1
shift
cd "$(mktemp -d)"

# Prints its input, with each KEY=VALUE in place of that key's line.
changed() {
    script=''
    for pair; do script="$script s|^${pair%%=*} .*|${pair%%=*} ${pair#*=}|;"; done
    sed "$script"
}

SGE_SINGLE_LINE=1 qconf -sconf | changed min_uid=0 min_gid=0 mailer=/bin/true login_shells=none load_report_time=00:00:05 \
    'reporting_params=accounting=true flush_time=00:00:01' >global
qconf -ssconf | changed schedule_interval=0:0:1 >scheduler
qconf -sq | changed qname=all.q hostlist=@allhosts "slots=$slots" load_thresholds=NONE pe_list=NONE \
    shell=/bin/bash rerun=TRUE >queue
printf 'group_name @allhosts\nhostlist %s\n' "${*:-NONE}" >group

qconf -Mconf global
qconf -Msconf scheduler
qconf -Ahgrp group
qconf -Aq queue
for host in head "$@"; do qconf -as "$host"; done
for host; do qconf -ah "$host"; done
