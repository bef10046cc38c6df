"""What a simulated Modbus instrument offers to the server."""

import struct


class Instrument:
    """Each table starts at address 0. The server refuses requests past its end."""

    def __init__(self, holding: int, inputs: int = 0, coils: int = 0) -> None:
        self.holding_count, self.input_count, self.coil_count = holding, inputs, coils
        self.function_codes: set[int] = set()  # every one that was addressed to it, served or not
        self.offline = False

    def read_holding(self, address: int, count: int) -> list[int]:
        return [0] * count

    def read_inputs(self, address: int, count: int) -> list[int]:
        return [0] * count

    def coils_on(self) -> set[int]:
        return set()

    def write(self, address: int, words: list[int]) -> bool:
        """Whether those holding registers can be written."""
        return False


def float_words(value: float) -> tuple[int, ...]:
    """A float32, high word first."""
    return struct.unpack(">2H", struct.pack(">f", value))
