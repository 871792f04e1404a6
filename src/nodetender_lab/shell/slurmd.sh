# -b: report this moment as the boot. Slurm ignores a node that seems to have booted before it was asked to.
# Nobody asked for a static node's first boot, and there -b does harm: a slurmctld that starts later can date
# the boot a second after the node's first answer, and set it down as unexpectedly rebooted.
boot_now=-b
case " $STATIC " in *" $NODE "*) ! mkdir /run/host/booted 2>/dev/null || boot_now= ;; esac
slurmd $boot_now -N "$NODE" ${CONF_SERVER:+--conf-server "$CONF_SERVER"}
