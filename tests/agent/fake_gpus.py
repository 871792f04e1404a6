"""A stand-in for nvidia-smi, whose GPUs are files in a folder."""

from dataclasses import replace

PROGRAM = """#!/bin/sh
cd "${NVIDIA_SMI_FOLDER:-/run/gpus}" 2>/dev/null || exit 9
echo "$*" >>calls
[ ! -e hung ] || exec sleep 3600
case $* in
    --gpu-reset) [ ! -e after-reset ] || mv after-reset query ;;
    "-q -x") cat query ;;
esac
exit "$(cat status 2>/dev/null || echo 0)"
"""

_GPU = """<gpu id="00000000:{bus:02X}:00.0">
<persistence_mode>Enabled</persistence_mode>
<mig_mode><current_mig>{mig}</current_mig></mig_mode>
<gpu_recovery_action>{recovery}</gpu_recovery_action>
<ecc_errors>
<volatile><dram_correctable>7</dram_correctable><dram_uncorrectable>{uncorrected}</dram_uncorrectable></volatile>
<aggregate><dram_uncorrectable>3</dram_uncorrectable></aggregate>
</ecc_errors>
<remapped_rows>
<remapped_row_pending>{pending}</remapped_row_pending><remapped_row_failure>{failure}</remapped_row_failure>
</remapped_rows>
</gpu>"""
_WELL = {"mig": "Disabled", "recovery": "None", "uncorrected": "0", "pending": "No", "failure": "No"}


def query(count=2, **last):
    """What `-q -x` prints. Only the last GPU has the given values."""
    gpus = (_GPU.format(bus=bus, **(_WELL | (last if bus == count else {}))) for bus in range(1, count + 1))
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>\n{"".join(gpus)}\n</nvidia_smi_log>\n'


def with_gpus(spec):
    """Each node gets two at every boot, in /run/gpus, and its Gres promises them."""
    files = {
        "/var/lib/gpus/nvidia-smi": PROGRAM,
        "/var/lib/gpus/query": query(),
        "/var/lib/gpus/gres.conf": "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n",
    }
    boot = (
        "PATH=/var/lib/gpus:$PATH",
        "mkdir /run/gpus",
        "cp /var/lib/gpus/query /run/gpus",
        "[ -e /etc/slurm/gres.conf ] || ln -sf /var/lib/gpus/gres.conf /etc/slurm",
    )
    return replace(
        spec,
        agents=True,
        files={**spec.files, **files},
        boot_commands=(*boot, *spec.boot_commands),
        slurm_conf=(*spec.slurm_conf, "GresTypes=gpu", "NodeName=DEFAULT Gres=gpu:2"),
    )
