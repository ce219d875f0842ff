"""What a study's arms, tasks and metrics are called in its tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

VISITS = {"_first": ", first visits", "_repeat": ", repeat visits"}
PLAIN = {"train_seconds": "seconds of training", "env_steps": "environment steps"}


@dataclass(frozen=True)
class Names:
    labels: Mapping[str, str] = field(default_factory=dict)  # the user's
    places: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # each arm's name and point

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    def arm(self, name: str) -> str:
        if name in self.labels:
            return self.labels[name]
        if name not in self.places:
            for arm in self.places:
                if name.startswith(f"{arm} / "):
                    return f"{self.arm(arm)} / {self.label(name[len(arm) + 3 :])}"
            return name
        named, point = self.places[name]
        settings = [f"{self.setting(key, point)}={value}" for key, value in point.items()]
        return ", ".join(filter(None, [self.label(named), *settings])) or name

    def setting(self, key: str, point: Mapping[str, Any]) -> str:
        """A field of the grid, without its section unless another would then look the same."""
        last = key.rpartition(".")[2]
        alone = sum(other.rpartition(".")[2] == last for other in point) == 1
        return self.labels.get(key, last if alone else key)

    def metric(self, name: str) -> str:
        if name in self.labels:
            return self.labels[name]
        measure, at, exposure = name.partition("@")
        if at:
            return f"{self.metric(measure)}, exposure {exposure}"
        for ending, visits in VISITS.items():
            if name.endswith(ending):
                return self.metric(name.removesuffix(ending)) + visits
        return PLAIN.get(name, name.replace("_", " "))
