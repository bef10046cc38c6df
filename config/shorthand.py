"""Writing out the config's two shorthands: device profiles, and templates that stand for many channels."""

import re
from pathlib import Path
from typing import Any

from config.document import Document, read_document
from config.errors import ConfigError, Key, key_error, shown, suggestion

PROFILES = Path(__file__).with_name("profiles")
MAX_CHANNELS = 1024
MAX_VALUES = 500_000  # that profiles and templates may write out; 1,024 channels of ten points take a fifth of it

_CHANNEL = re.compile(r"\{n(?::(0[1-9]))?\}")
_STEPPED = ("address", "reference", "field", "unit_id")


def profile_names() -> list[str]:
    return sorted(path.stem for path in PROFILES.glob("*.toml"))


def expand(document: Document, folder: Path, named_sections: list[str]) -> Document:
    """Anything of the wrong shape is passed on as it is, for the schema to refuse."""
    expander = _Expander(folder)
    expanded = dict(document)
    for section in named_sections:
        if isinstance(document.get(section), dict):
            expanded[section] = expander.channels(document[section], (section,))
    if isinstance(devices := expanded.get("devices"), dict):
        expanded["devices"] = {
            name: expander.device(device, ("devices", name)) if isinstance(device, dict) else device
            for name, device in devices.items()
        }
    return expanded


def repeat_template(name: str, template: Document, key: Key) -> Document:
    """By name, the entries that one entry of a list stands for. Keys that are None count as not given."""
    given = {field: value for field, value in template.items() if value is not None}
    if _CHANNEL.search(name):
        return _Expander(Path())._repeat(name, given, key)
    if unused := sorted(given.keys() & {"channels", "stride"}):
        raise key_error((*key, unused[0]), f"needs {{n}} in {shown(name)}")
    return {name: given}


class _Expander:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._profiles: dict[str, Document] = {}
        self._values_left = MAX_VALUES

    def device(self, device: Document, key: Key) -> Document:
        if isinstance(device.get("profile"), str):
            profile = self._profile(device["profile"], (*key, "profile"))
            device = _merged(self._copy(profile, None, key), device)
        if not isinstance(device.get("points"), dict):
            return device
        shared = {"order": device["order"]} if "order" in device else {}
        points = {
            name: shared | point if isinstance(point, dict) else point
            for name, point in self.channels(device["points"], (*key, "points")).items()
            if point is not False
        }
        return device | {"points": points}

    def channels(self, entries: Document, key: Key) -> Document:
        """Write out each entry with `{n}` in its name. An entry under one of the resulting names overrides that one."""
        made: Document = {}
        plain: Document = {}
        for name, entry in entries.items():
            if _CHANNEL.search(name) and isinstance(entry, dict):
                for channel_name, channel in self._repeat(name, entry, (*key, name)).items():
                    if made.setdefault(channel_name, channel) is not channel:
                        raise key_error((*key, name), f"another template also makes {shown(channel_name)}")
            elif isinstance(entry, dict) and "channels" in entry:
                raise key_error((*key, name), '`channels` needs {n} in the name, in quotes, as in "cell{n}"')
            else:
                plain[name] = entry
        return _merged(made, plain)

    def _repeat(self, name: str, template: Document, key: Key) -> Document:
        template = dict(template)
        numbers = _channel_numbers(template.pop("channels", None), (*key, "channels"))
        stepped = [field for field in _STEPPED if type(template.get(field)) is int]
        if not stepped and "stride" in template:
            raise key_error((*key, "stride"), f"has nothing to step: give the first channel's {' or '.join(_STEPPED)}")
        stride = template.pop("stride", None) if stepped else 0
        if type(stride) is not int:
            raise key_error((*key, "stride"), f"must be a whole number: the step of {stepped[0]} between channels")
        made = {
            self._copy(name, number, key): self._copy(template, number, key)
            | {field: template[field] + index * stride for field in stepped}
            for index, number in enumerate(numbers)
        }
        first, *others = made.values()
        if key[0] != "links" and first in others:  # several links may well share a URL
            raise key_error(key, "every channel would read the same: use {n} in a value, or a `stride`")
        return made

    def _copy(self, value: Any, number: int | None, key: Key) -> Any:
        """A deep copy, with `number` in place of `{n}`."""
        self._values_left -= 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if self._values_left < 0:
            raise key_error(key, f"profiles and templates expand past the limit of {MAX_VALUES:,} values")
        if isinstance(value, dict):
            return {self._copy(name, number, key): self._copy(item, number, key) for name, item in value.items()}
        if isinstance(value, list):
            return [self._copy(item, number, key) for item in value]
        if isinstance(value, str) and number is not None and "{n" in value:
            return _CHANNEL.sub(lambda found: format(number, found[1] or ""), value)
        return value

    def _profile(self, name: str, key: Key) -> Document:
        if name not in self._profiles:
            if name.endswith(".toml"):
                path = self._folder / name
            elif name in profile_names():
                path = PROFILES / f"{name}.toml"
            else:
                raise key_error(key, f"no profile {shown(name)}{suggestion(name, profile_names())}")
            try:
                self._profiles[name] = read_document(path)
            except ConfigError as error:
                raise key_error(key, f"{shown(name)}: {error}") from None
        return self._profiles[name]


def _channel_numbers(channels: object, key: Key) -> range:
    match channels:
        case int(count) if not isinstance(count, bool) and 1 <= count <= MAX_CHANNELS:
            return range(1, count + 1)
        case [int(first), int(last)] if 0 <= first <= last < first + MAX_CHANNELS:
            return range(first, last + 1)
    raise key_error(key, f"a name with {{n}} needs a count of channels, or [first, last], {MAX_CHANNELS} at most")


def _merged(base: Document, overrides: Document) -> Document:
    merged = dict(base)
    for name, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merged(base[name], value) if both_tables else value
    return merged
