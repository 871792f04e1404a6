# As a cloud's image would: Grid Engine insists that a host can resolve its own name.
grep -qw "$NODE" /etc/hosts || echo "$(hostname -I) $NODE" >>/etc/hosts
if [ "$NFS" = yes ]; then
    nodetender boot-wait --nfs head
    . /run/lab/shell/mount.sh
fi
nodetender boot-wait
sge_execd
