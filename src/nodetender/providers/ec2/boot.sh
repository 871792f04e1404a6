#!/bin/sh
# Makes a new EC2 instance the node that nodetender launched it to be. Use it as the launch template's user
# data. With --name it only prints the node's name.
set -eu

service=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}

ask() {
    curl --silent --fail --noproxy '*' --max-time 5 "$@"
}

metadata() {
    ask --header "X-aws-ec2-metadata-token: $token" "${service%/}/latest/meta-data/$1"
}

# The launch's nodes are a host list such as a[1-3],a7, cut over tags that are numbered from 0.
# This instance is the node at its launch index.
find_node() {
    token=$(ask --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60' "${service%/}/latest/api/token") &&
        position=$(metadata ami-launch-index) &&
        keys=$(metadata tags/instance) || return
    nodes='' number=0
    while printf '%s\n' "$keys" | grep -qx "nodetender:nodes:$number"; do
        part=$(metadata "tags/instance/nodetender:nodes:$number") || return
        nodes=$nodes$part number=$((number + 1))
    done
    printf '%s\n' "$nodes" | tr , '\n' | awk -F '[][]' -v left="$position" '
        { count = split($2, ends, "-") ? ends[2] - ends[1] + 1 : 1 }
        left >= count { left -= count; next }
        NF > 1 { printf "%s%0" length(ends[1]) "d\n", $1, ends[1] + left; exit }
        { print; exit }' | grep -x '[A-Za-z0-9_][A-Za-z0-9_.-]*'
}

# Early in a boot the service may not answer, or not show the tags yet.
tries=${NODETENDER_BOOT_TRIES:-60}
until node=$(find_node); do
    if [ $((tries -= 1)) -le 0 ]; then
        echo "nodetender: this instance's metadata names no node; did nodetender launch it?" >&2
        exit 1
    fi
    sleep 2
done

if [ "${1-}" = --name ]; then
    echo "$node"
    exit
fi

# cloud-init runs user data at the first boot only, and the node has to come back from a reboot.
per_boot=/var/lib/cloud/scripts/per-boot/nodetender
[ -e $per_boot ] || install -D -m 700 "$0" $per_boot

# The agent takes its node's name from this file, since the cloud may put its own host name back.
mkdir -p /run/nodetender-agent
echo "$node" >/run/nodetender-agent/node

# slurmd takes it from the host name.
echo "$node" >/etc/hostname
hostname "$node"

# Until the head node's hosts file and exports have this node. Your own NFS mounts belong after it.
PATH=$PATH:/opt/nodetender/bin nodetender boot-wait || true

systemctl restart slurmd.service nodetender-agent.service
