"""A lab that has all that a real site has, and a plain lab lacks."""

from dataclasses import replace

from nodetender_lab.spec import Spec
from nodetender_lab.users import USERS

_DEFAULT_MINUTES = 24 * 60
_REFUSAL = "Ask the administrators to change a job's time limit or partition."

_JOB_SUBMIT = """\
function slurm_job_submit(job, partitions, uid)
    if job.time_limit == slurm.NO_VAL then
        job.time_limit = {minutes}
    end
    return slurm.SUCCESS
end

function slurm_job_modify(change, job, partitions, uid)
    if uid == 0 or uid == {slurm_uid} then
        return slurm.SUCCESS
    end
    if change.time_limit ~= slurm.NO_VAL or change.partition ~= nil then
        slurm.log_user("{refusal}")
        return slurm.ESLURM_ACCESS_DENIED or slurm.ERROR
    end
    return slurm.SUCCESS
end
"""


def as_real_site(spec: Spec) -> Spec:
    """A spec that has its own job_submit.lua keeps it."""
    lua = _JOB_SUBMIT.format(minutes=_DEFAULT_MINUTES, slurm_uid=USERS[spec.slurm_user].uid, refusal=_REFUSAL)
    return replace(
        spec,
        accounting=True,
        multifactor=True,
        job_submit=spec.job_submit or lua,
        backup_controller=True,
        configless=True,
        odd_host_names=True,
    )
