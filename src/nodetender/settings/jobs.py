"""[jobs]: repairing jobs, and moving them between partitions."""

import re

from pydantic import Field, field_validator

from nodetender.settings.values import Count, Duration, PositiveCount, Table


class JobSettings(Table):
    fallback: dict[str, str] = Field(default_factory=dict)
    fallback_after_interruptions: PositiveCount = 2
    max_fallback_jobs: Count = 100
    max_releases_per_day: PositiveCount = 3
    stuck_after: Duration = 300

    def fallback_of(self, partition: str) -> str:
        """Where its jobs go; the partition itself if nowhere. A full name comes before any pattern."""
        if partition in self.fallback:
            return self.fallback[partition]
        for source, destination in self.fallback.items():
            if "*" in source and (found := re.fullmatch(re.escape(source).replace(r"\*", "(.*)"), partition)):
                return destination.replace("*", found[1])
        return partition

    @field_validator("fallback")
    @classmethod
    def _names_partitions(cls, fallback: dict[str, str]) -> dict[str, str]:
        for source, destination in fallback.items():
            for name in (source, destination):
                if not re.fullmatch(r"[^\s,]+", name) or name.count("*") > 1:
                    raise ValueError(f"{name!r} must be one partition's name, with at most one *")
            if "*" in destination and "*" not in source:
                raise ValueError(f"{source!r} has no * to carry over into {destination!r}")
            if source == destination:
                raise ValueError(f"{source!r} falls back to itself")
        return fallback
