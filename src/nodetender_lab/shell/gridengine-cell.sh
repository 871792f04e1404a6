# On the head, before qmaster starts: what installing Debian's package would have done.
set -eu
mkdir -p /var/spool/gridengine/qmaster/job_scripts /var/spool/gridengine/spooldb
/usr/share/gridengine/scripts/init_cluster /var/lib/gridengine default /var/spool/gridengine/spooldb root
