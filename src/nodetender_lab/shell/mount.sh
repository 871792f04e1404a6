# One try, as a line in fstab would have. A node that is refused never comes up.
python -m nodetender_lab.nfs mount head /home >/run/host/mount
