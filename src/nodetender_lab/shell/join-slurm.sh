. /run/lab/shell/munge.sh
if [ "$NFS" = yes ]; then
    # Until slurmd has fetched slurm.conf, Slurm's commands on a configless node must be told where it is.
    env ${CONF_SERVER:+"SLURM_CONF_SERVER=$CONF_SERVER"} nodetender boot-wait --node "$NODE"
    . /run/lab/shell/mount.sh
fi
. /run/lab/shell/slurmd.sh
