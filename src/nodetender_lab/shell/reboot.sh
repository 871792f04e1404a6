#!/bin/sh
# Slurm's RebootProgram. The host's first process ends, and the lab finds this mark and boots it again.
set -eu
: >/run/host/reboot
echo reboot >/run/power
