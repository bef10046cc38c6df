"""The subjects that a config stands for, known without running it."""

from config.schema import Config
from daemon import registry
from daemon.core.pipeline import Subject
from daemon.core.sinks import system_subject
from daemon.core.sources import device_subject


class ConfiguredSubjects:
    """By source, such as `ozone/gen1`."""

    def __init__(self, config: Config) -> None:
        self._config, self._kinds = config, registry.pipeline_kinds()
        devices = (device_subject(name, device) for name, device in config.devices.items())
        self._subjects = {
            f"{subject.group}/{subject.name}": subject for subject in (system_subject(registry.SINKS, config), *devices)
        }
        # A section that follows files stands for `<its name>-<anything>`: the files give the rest.
        self._stems: list[str] = []
        for group, kind in self._kinds.items():
            for name, section in getattr(config, group).items():
                if getattr(section, "follow", None):
                    self._stems.append(f"{group}/{name}-")
                else:
                    self._subjects[f"{group}/{name}"] = kind.subject(group, name, config)

    def sources(self) -> list[str]:
        return [*self._subjects, *(f"{stem}NAME" for stem in self._stems)]

    def get(self, source: str) -> Subject | None:
        if source not in self._subjects and source.startswith(tuple(self._stems)):
            group, _, name = source.partition("/")
            return self._kinds[group].subject(group, name, self._config)
        return self._subjects.get(source)
