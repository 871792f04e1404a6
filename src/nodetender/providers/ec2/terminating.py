"""Terminating our own instances, and no others, when one bad id can spoil a whole call."""

from collections import deque
from collections.abc import Sequence

from nodetender.batches import batches
from nodetender.model.ports import ProviderError
from nodetender.providers.ec2 import tags
from nodetender.providers.ec2.api import Ec2Api
from nodetender.providers.ec2.errors import Ec2Error
from nodetender.providers.ec2.records import tags_of

_BATCH = 200
_MOST_CALLS = 50  # half of EC2's burst; the controller asks again for what is left
_ABOUT_ONE_INSTANCE = ("InvalidInstanceID.", "OperationNotPermitted")


class Terminator:
    def __init__(self, api: Ec2Api) -> None:
        self._api = api
        self._refused_before: set[str] = set()

    def terminate(self, cluster: str, ids: Sequence[str]) -> dict[str, str]:
        ours, errors = self._sort_out(cluster, ids)
        # Those that were refused before go last and alone, so that they hold up nobody twice.
        waiting = deque(batches((each for each in ours if each not in self._refused_before), _BATCH))
        waiting.extend([each] for each in ours if each in self._refused_before)
        self._refused_before.difference_update(set(ids) - set(ours))
        problem = "too many instances of this batch were refused"
        for _ in range(_MOST_CALLS):
            if not waiting:
                break
            batch = waiting.popleft()
            try:
                waiting.extendleft(self._send(batch, errors))
            except ProviderError as error:
                waiting.append(batch)
                problem = str(error)
                break
        return errors | {each: problem for batch in waiting for each in batch}

    def _sort_out(self, cluster: str, ids: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """An id that EC2 does not list is in neither: it is long gone, or too new to be checked."""
        ours, errors = [], {}
        for record in self._api.instances_by_id(set(ids)):
            if record.get("State", {}).get("Name") in ("shutting-down", "terminated"):
                continue
            if tags_of(record).get(tags.CLUSTER) == cluster:
                ours.append(record["InstanceId"])
            else:
                errors[record["InstanceId"]] = f"it lacks the tag {tags.CLUSTER}={cluster}"
        return ours, errors

    def _send(self, batch: list[str], errors: dict[str, str]) -> list[list[str]]:
        """Gives the batches to try in its place."""
        try:
            self._api.terminate(batch)
        except Ec2Error as error:
            if not error.code.startswith(_ABOUT_ONE_INSTANCE):
                raise
            blamed = batch if len(batch) == 1 else [each for each in batch if each in str(error)]
            if not blamed:
                return batches(batch, (len(batch) + 1) // 2)
            errors.update(dict.fromkeys(blamed, str(error)))
            self._refused_before.update(blamed)
            return batches((each for each in batch if each not in blamed), _BATCH)
        self._refused_before.difference_update(batch)
        return []
