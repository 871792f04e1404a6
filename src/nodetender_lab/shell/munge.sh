mkdir /run/munge
munged --force --key-file=/etc/munge/munge.key --log-file=/run/munge/log --seed-file=/run/munge/seed
