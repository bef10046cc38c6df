"""The section of the read-only Modbus TCP server."""

from typing import Annotated, Literal

from msgspec import Meta

from config.base import Port, Section
from config.devices import Order

RegisterType = Literal["int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]


class Register(Section, frozen=True, kw_only=True):
    """With `{n}` in `value`, it stands for `channels` of them, `stride` addresses apart."""

    address: Annotated[int, Meta(ge=0, le=65535)]
    value: Annotated[str, Meta(max_length=300)]
    type: RegisterType = "uint16"
    order: Order = "ABCD"
    scale: float = 1.0
    offset: float = 0.0
    channels: int | tuple[int, int] | None = None
    stride: int | None = None

    def __post_init__(self) -> None:
        if self.scale == 0:
            raise ValueError("scale: must not be 0")


class ModbusServer(Section, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Port = 5502
    max_connections: Annotated[int, Meta(ge=1, le=256)] = 16
    idle_timeout_s: Annotated[float, Meta(ge=1, le=86_400)] = 120.0
    registers: Annotated[tuple[Register, ...], Meta(min_length=1)]
