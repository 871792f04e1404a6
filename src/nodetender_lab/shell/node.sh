# The first process of a compute node. Its output goes to /run/host/console.log.
set -u
. /run/lab/node.conf

boot() {
    powered_at=$(date +%s)
    sleep "$BOOT_DELAY"
    # Slurm can date a boot a second early, and ignores one from before its request.
    while [ "$(date +%s)" = "$powered_at" ]; do sleep 0.1; done
    # An instance may learn only after its launch which node it is.
    until [ -s /run/host/node ]; do sleep 0.2; done
    NODE=$(cat /run/host/node)
    export NODE
    name=$NODE
    if [ "$ODD_HOST_NAME" = yes ]; then
        address=$(hostname -I | cut -d' ' -f1)
        name=ip-$(echo "$address" | tr . -).lab.internal
        grep -qwF "$name" /etc/hosts || echo "$address $name ${name%%.*}" >>/etc/hosts
    fi
    echo "$name" >/proc/sys/kernel/hostname

    : >/run/kmsg
    . /run/lab/boot-commands.sh
    case " $STATIC " in *" $NODE "*) NFS=no ;; esac
    . "/run/lab/shell/join-$SCHEDULER.sh"
    [ "$AGENT" = no ] || exec nodetender agent >/run/host/agent.log 2>&1
}

(set -e; boot) &
# The host runs until something is written here. While it waits, the shell reaps orphans.
cat /run/power
