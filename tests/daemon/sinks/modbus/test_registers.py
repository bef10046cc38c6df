"""The register map: what `check` refuses, what the CSV says, and what each register reads."""

import csv
import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymodbus.client import ModbusTcpClient

from config.devices import Point
from daemon.core.alarms import STORAGE
from daemon.core.messages import DeviceStatus
from daemon.pipelines.battery.kind import CycleMessage, RulMessage
from daemon.pipelines.ozone.messages import Advice, Concentration
from daemon.sinks.modbus.registers import MappedTag
from daemon.sinks.modbus.sink import ModbusServerSink
from tests.daemon.sinks.rig import PLANT, StillPlant


def server(registers):
    return f"[modbus_server]\nregisters = [{registers}]\n"


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            'address = 9, value = "ozone/gen1.estimat"',
            "value: ozone/gen1 has no value 'estimat'; did you mean 'estimate'",
        ),
        ('address = 9, value = "ozone/gen2.estimate"', "value: there is no 'ozone/gen2'"),
        ('address = 9, value = "psu.flow"', "value: there is no 'psu' for 'psu.flow'; did you mean 'devices/psu'"),
        ('address = 9, value = "system.alarms.broker"', "value: system has no value 'alarms.broker'"),
        ('address = 9, value = "ozone/gen1.reason"', "value: ozone/gen1.reason is text"),
        ('address = 9, value = "batteries/cell1.soh"', "type: batteries/cell1.soh is a share of 1"),
        ('address = 9, value = "system.heartbeat", type = "float16"', "type: system.heartbeat can be 32767"),
        ('address = 9, value = "ozone/gen1.in_range", scale = 10', "type: ozone/gen1.in_range can be 1"),
        ('address = 9, value = "system.faults", type = "bool"', "type: must be one of"),
        ('address = 9, value = "system.faults", scale = 0', "scale: must not be 0"),
        (
            'address = 1, value = "system.faults"',
            "address: system.faults at 1 overlaps devices/psu.flow, a float32 at 0",
        ),
        ('address = 65535, value = "system.faults", type = "int32"', "address: system.faults at 65535 runs outside"),
        ('address = 9, value = "system.faults", channels = 2', "channels: needs {n}"),
        ('address = 9, value = "batteries/cell{n}.cycle"', "channels: a name with {n} needs a count"),
        ('address = 9, value = "batteries/cell{n}.cycle", channels = 3', "stride: must be a whole number"),
        (
            'address = 9, value = "batteries/cell{n}.cycle", channels = 4, stride = 1',
            "value: there is no 'batteries/cell4'",
        ),
        (
            'address = 9, value = "batteries/cell{n}.cycle", channels = 3, stride = 1, type = "int32"',
            "stride: batteries/cell2",
        ),
    ],
)
def test_check_names_the_key_in_one_line(entry, expected, prognosd, tmp_path):
    first = '{ address = 0, type = "float32", value = "devices/psu.flow" }'
    (path := tmp_path / "plant.toml").write_text(PLANT + server(f"{first}, {{ {entry} }}"))
    status, _, error = prognosd("check", "-c", path)
    assert status == 2 and error.count("\n") == 1 and f"modbus_server.registers[1].{expected}" in error


def test_the_map_is_printed_as_csv_by_rising_address(prognosd, tmp_path):
    registers = """
        { address = 9999, value = "devices/psu.reason", type = "int16" },
        { address = 10, value = "batteries/cell{n}.rul_cycles", channels = [2, 3], stride = 5 },
        { address = 0, value = "ozone/gen1.estimate", type = "float32", order = "CDAB" },
        { address = 2, value = "ozone/gen1.setpoints.voltage", scale = 0.01 }"""
    (path := tmp_path / "plant.toml").write_text(PLANT + server(registers))
    status, printed, _ = prognosd("registers", "-c", path)
    columns = "address", "reference", "words", "value", "unit", "unknown"
    assert status == 0
    assert [tuple(row[column] for column in columns) for row in csv.DictReader(printed.splitlines())] == [
        ("0", "40001", "2", "ozone/gen1.estimate", "g/Nm3", "NaN"),
        ("2", "40003", "1", "ozone/gen1.setpoints.voltage", "kV", "65535"),
        ("10", "40011", "1", "batteries/cell2.rul_cycles", "cycles", "65535"),
        ("15", "40016", "1", "batteries/cell3.rul_cycles", "cycles", "65535"),
        ("9999", "410000", "1", "devices/psu.reason", "'=1+1", "-32768"),
    ]


@given(
    st.sampled_from(["int16", "uint16", "int32", "uint32", "int64", "uint64"]), st.none() | st.floats(), st.booleans()
)
def test_an_integer_register_reads_its_value_or_the_unknown_one_and_never_wraps(kind, value, is_swapped):
    point = Point(type=kind, scale=0.1, order="CDAB" if is_swapped else "ABCD")
    words = struct.unpack(f">{point.width}H", MappedTag(0, "", "", None, point).words(value))
    datatype = ModbusTcpClient.DATATYPE[kind.upper()]
    raw = ModbusTcpClient.convert_from_registers(list(words), datatype, "little" if is_swapped else "big")
    size = 1 << 16 * point.width
    lowest, unknown = (0, size - 1) if kind.startswith("u") else (-size // 2, -size // 2)
    fits = value is not None and math.isfinite(value / 0.1) and lowest <= round(value / 0.1) < lowest + size
    assert raw == (round(value / 0.1) if fits else unknown)


def reader(plant_folder, *values):
    """The plant, and a function that reads these values as float64, with None for NaN."""
    entries = (f'{{ address = {4 * at}, type = "float64", value = "{value}" }}' for at, value in enumerate(values))
    plant = StillPlant(plant_folder, server(", ".join(entries)))
    sink = ModbusServerSink(plant.ports)
    sink.configure(plant.config.modbus_server, plant.config)

    def read():
        reply = sink._answer(struct.pack(">BBHH", 1, 3, 0, 4 * len(values)))
        return [None if math.isnan(value) else value for value in struct.unpack(f">{len(values)}d", reply[3:])]

    return plant, read


def test_readings_estimates_and_advice_go_stale_and_a_life_does_not(tmp_path):
    values = "devices/psu.flow", "ozone/gen1.estimate", "ozone/gen1.setpoints.voltage", "batteries/cell1.rul_cycles"
    plant, read = reader(tmp_path, *values)
    assert read() == [None] * 4
    plant.poll(flow=2.5)
    plant.publish("gen1", Concentration, estimate=150.0, valid_for_s=10.0)
    plant.publish("gen1", Advice, estimate=99.0, setpoints={"voltage": 4.5}, valid_for_s=30.0)
    plant.publish("cell1", RulMessage, rul_cycles=80)
    for age_s, expected in [
        (3.9, [2.5, 150, 4.5, 80]),
        (4.1, [None, 150, 4.5, 80]),
        (10.1, [None, None, 4.5, 80]),
        (1e7, [None, None, None, 80]),
    ]:
        plant.mono = 100 + age_s
        assert read() == expected
    plant.poll(flow=2.5)
    plant.publish("psu", DeviceStatus, online=False)
    assert read()[0] is None


def test_neither_an_invalid_cycle_nor_the_previous_cell_nor_a_removed_one_is_served(tmp_path):
    plant, read = reader(
        tmp_path, *(f"batteries/cell1.{name}" for name in ("cycle_capacity_ah", "valid", "rul_cycles"))
    )
    plant.publish("cell1", CycleMessage, cell_id="a", capacity_ah=0.4, valid=False)
    assert read() == [None, 0, None]
    plant.publish("cell1", CycleMessage, cell_id="a", capacity_ah=1.5, valid=True)
    plant.publish("cell1", RulMessage, cell_id="a", rul_cycles=3)
    assert read() == [1.5, 1, 3]
    plant.publish("cell1", CycleMessage, cell_id="b", capacity_ah=2.0, valid=True)
    assert read() == [2.0, 1, None]
    subjects = list(plant.values.subjects.values())
    for present in ([], subjects):
        plant.values.on_subjects(present)
        assert read() == [None] * 3


def test_alarms_are_counted_and_the_heartbeat_wraps(tmp_path):
    plant, read = reader(tmp_path, "system.faults", "system.warnings", "system.alarms.storage", "system.heartbeat")
    assert read() == [0, 0, 0, 0]
    plant.engine.system.check(STORAGE, "The disk is full")
    plant.mono += 32_768 + 5
    assert read() == [1, 0, 1, 5]
