# The first process of a lab, in new pid, mount and network namespaces. Every host is nested in them.
# $1: a Debian root whose Slurm or Grid Engine to run, or nothing for the machine's own Slurm.
set -eu

mount -t tmpfs -o mode=755 lab /run
mkdir /run/lab

if [ -n "$1" ]; then
    # The machine's /usr shows through from beneath, and with it Python and its libraries.
    mount -t overlay -o "ro,lowerdir=$1/usr:/usr" lab /usr
    # Slurm tries every plugin that it finds, so the machine's own must not show.
    for plugins in "$1"/usr/lib/*/slurm-wlm; do
        [ ! -e "$plugins" ] || mount --bind -o ro "$plugins" "${plugins#"$1"}"
    done
fi

ip -batch - <<END
link set lo up
link add switch up type bridge
END

echo ready
# Only the lab's owner holds the other end of this pipe. However the owner dies, cat returns, and the kernel
# ends every process, mount and interface of the lab. While it waits, the shell reaps orphans.
cat >/dev/null
