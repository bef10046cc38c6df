"""The section of the Sparkplug B edge node."""

from typing import Annotated

from msgspec import Meta

from config.base import Section

# One level of a topic. The plant chooses these names, and often puts spaces in them.
_TopicLevel = Annotated[str, Meta(min_length=1, max_length=128)]


class Sparkplug(Section, frozen=True, kw_only=True):
    group: _TopicLevel
    primary_host: _TopicLevel | None = None

    def __post_init__(self) -> None:
        for key, text in (("group", self.group), ("primary_host", self.primary_host or "")):
            if set(text) & set("/+#") or not text.isprintable():
                raise ValueError(f"{key}: must not hold /, +, # or control characters, as it is one level of a topic")
        if self.group == "STATE":
            raise ValueError("group: Sparkplug keeps STATE for the topics of host applications")
