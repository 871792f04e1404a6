# The first process of a compute node. Its output goes to /run/host/console.log.
set -u
. /run/lab/node.conf

boot() {
    sleep "$BOOT_DELAY"
    # An instance may learn only after its launch which node it is.
    until [ -s /run/host/node ]; do sleep 0.2; done
    NODE=$(cat /run/host/node)
    export NODE
    echo "$NODE" >/proc/sys/kernel/hostname

    . /run/lab/boot-commands.sh
    case " $STATIC " in *" $NODE "*) NFS=no ;; esac
    . "/run/lab/shell/join-$SCHEDULER.sh"
    [ "$AGENT" = no ] || exec nodetender agent >/run/host/agent.log 2>&1
}

(set -e; boot) &
# The host runs until something is written here. While it waits, the shell reaps orphans.
cat /run/power
