. /run/lab/shell/munge.sh
if [ "$NFS" = yes ]; then
    nodetender boot-wait
    . /run/lab/shell/mount.sh
fi
. /run/lab/shell/slurmd.sh
