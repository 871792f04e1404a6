# The first process of a lab, in new pid, mount and network namespaces. Every host is nested in them.
# Takes pairs: a folder, and the folders that take its place, as TOP:...:BOTTOM.
set -eu

mount -t tmpfs -o mode=755 lab /run
mkdir /run/lab

while [ $# -gt 0 ]; do
    case $2 in
    *:*) mount -t overlay -o "ro,lowerdir=$2" lab "$1" ;;
    *) mount --bind -o ro "$2" "$1" ;;
    esac
    shift 2
done

ip -batch - <<END
link set lo up
link add switch up type bridge
END

echo ready
# Only the lab's owner holds the other end of this pipe. However the owner dies, cat returns, and the kernel
# ends every process, mount and interface of the lab. While it waits, the shell reaps orphans.
cat >/dev/null
