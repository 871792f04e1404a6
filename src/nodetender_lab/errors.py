"""How the lab and its scenarios fail."""

from nodetender.errors import NodetenderError


class LabError(NodetenderError):
    """The lab itself did not work."""


class LabUnavailable(LabError):
    """This machine lacks something that the lab needs: root, namespaces or a package."""


class NotRepaired(NodetenderError):
    """What a scenario expected of the cluster did not come true."""
