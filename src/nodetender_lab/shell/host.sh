# Turns new namespaces into a host, then runs "$@" as its first process.
# Takes HOST (its folder, which outlives a reboot), NAME, ADDRESS, MAC and PORT from the environment.
# Without SLURM_CONF there, its /etc/slurm is empty.
set -eu
lab=/run/lab

# Until the new /proc is mounted, pid 1 is the rack's first process.
nsenter --net=/proc/1/ns/net \
    ip link add "$PORT" up master switch type veth peer name eth0 address "$MAC" netns $$
ip -batch - <<END
link set lo up
address add $ADDRESS/16 dev eth0
link set eth0 up
END
mount -t proc proc /proc
echo "$NAME" >/proc/sys/kernel/hostname

# What a reboot empties.
rm -rf "$HOST/volatile"
mkdir -p "$HOST/volatile/run/lab" "$HOST/volatile/run/host"
mkdir -m 1777 "$HOST/volatile/tmp" "$HOST/volatile/shm"
cat /proc/sys/kernel/random/uuid >"$HOST/volatile/boot_id"
mkfifo "$HOST/volatile/run/power"

# The machine's own /etc and /var lie beneath the lab's files, and are never written.
mkdir -p "$HOST/etc" "$HOST/etc.work" "$HOST/var" "$HOST/var.work"
cat >"$HOST/volatile/fstab" <<END
lab /etc overlay lowerdir=$lab/image/etc:/etc,upperdir=$HOST/etc,workdir=$HOST/etc.work,index=off
lab /var overlay lowerdir=$lab/image/var:/var,upperdir=$HOST/var,workdir=$HOST/var.work,index=off
${SLURM_CONF:+$lab/shared/slurm /etc/slurm none bind}
$lab/shared/nodetender /etc/nodetender none bind
$lab/shared/home /home none bind
$HOST/volatile/tmp /tmp none bind
$HOST/volatile/shm /dev/shm none bind
$HOST/volatile/boot_id /proc/sys/kernel/random/boot_id none bind
$lab $HOST/volatile/run/lab none rbind
$HOST $HOST/volatile/run/host none bind
END
mount --all --fstab "$HOST/volatile/fstab"
. $lab/reveal-python.sh
mount --rbind "$HOST/volatile/run" /run

unset HOST NAME ADDRESS MAC PORT
echo ready
exec "$@" >&2
