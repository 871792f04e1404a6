#!/bin/sh
# Makes a new Compute Engine VM the node that nodetender launched it to be. Use it as the instance template's
# startup-script, which runs at every boot. With --name it only prints the node's name.
set -eu

service=http://${GCE_METADATA_HOST:-metadata.google.internal}

# The VM's name is the node's, then "-nt" and eight hexadecimal digits.
find_node() {
    curl --silent --fail --noproxy '*' --max-time 5 --header 'Metadata-Flavor: Google' \
        "$service/computeMetadata/v1/instance/name" |
        sed -n 's/^\([a-z][a-z0-9-]*\)-nt[0-9a-f]\{8\}$/\1/p' | grep .
}

# Early in a boot the service may not answer.
tries=${NODETENDER_BOOT_TRIES:-60}
until node=$(find_node); do
    if [ $((tries -= 1)) -le 0 ]; then
        echo "nodetender: this VM's metadata names no node; did nodetender launch it?" >&2
        exit 1
    fi
    sleep 2
done

if [ "${1-}" = --name ]; then
    echo "$node"
    exit
fi

# The agent takes its node's name from this file, since the cloud may put its own host name back.
mkdir -p /run/nodetender-agent
echo "$node" >/run/nodetender-agent/node

# slurmd takes it from the host name.
echo "$node" >/etc/hostname
hostname "$node"

# Until the head node's hosts file and exports have this node. Your own NFS mounts belong after it.
PATH=$PATH:/opt/nodetender/bin nodetender boot-wait || true

systemctl restart slurmd.service nodetender-agent.service
