"""Each shipped profile against literal bytes, assembled from the makers' documents and public drivers."""

from asyncio import sleep

import pytest
from pytest import approx

from tests.drivers.instruments import Modbus, Talker, words
from tests.drivers.plant import TO_GET_IN_STEP, in_skipped_time, last_poll, polling


def bmt_964():
    floats = "4316 8000  4396 0000  3F80 0000  4020 0000  4020 0000  4395 0000" + " 0000" * 12
    return Modbus("rtu", words(f"{floats} 0000 0000 0018"), coils=dict.fromkeys(range(14), 0))


@in_skipped_time
async def test_bmt_964():
    analyser = bmt_964()
    poll = await last_poll("rtu", analyser, 'profile = "bmt-964"', seconds=0.5)
    assert [poll.values[name] for name in ("concentration", "pressure", "soiling", "temperature")] == [
        150.5,
        1,
        2.5,
        298,
    ]
    assert [request[1:] for request in analyser.requests[1:]] == [(1, 6, 8), (3, 0, 25)]


@in_skipped_time
async def test_bmt_964_gives_no_concentration_in_another_unit_or_with_its_lamp_off():
    analyser = bmt_964()
    analyser.holding[24] = 1
    assert "unit_code is 1" in (await last_poll("rtu", analyser, 'profile = "bmt-964"')).faults["concentration"]
    by_weight = 'profile = "bmt-964"\npoints.concentration = { unit = "wt%", valid_when = { unit_code = 1 } }'
    assert (await last_poll("rtu", analyser, by_weight)).values["concentration"] == 150.5
    analyser.tables[1][8] = 1
    assert "lamp_off is 1" in (await last_poll("rtu", analyser, by_weight)).faults["concentration"]


@in_skipped_time
async def test_2b_106h():
    async with polling("serial", Talker(), 'profile = "2b-106h"') as watch:
        for line in (
            b"\r\n",
            b"1.03,31.7,835.9,1.28888,0.99086,03/01/17,18:40:55\r\n",
            b"12,9.9,31,835,1,1,1/1/17,18:40\r",
        ):
            await sleep(1)
            watch.wire.send(line)
        await sleep(1)
    assert [list(poll.values.values()) for poll in watch.polls] == [[1.03, 31.7, 835.9, 1.28888, 0.99086]]


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (b"1:12.01898#518\r", 12.01898),
        (b"1:12.01899#518\r", None),
        (b"1:12.01898\r", None),
        (b"2:12.01898#519\r", None),
    ],
)
@in_skipped_time
async def test_teledyne_460h_checks_the_sum_and_the_address(reply, value):
    poll = await last_poll("serial", Talker({b"1O3\r": reply}), 'profile = "teledyne-460h"')
    assert poll.values == {"concentration": value}


@pytest.mark.parametrize(
    ("profile", "replies"),
    [
        ("rigol-dl3000", {b":MEAS:VOLT:DC?\n": b"3.712000\n", b":MEAS:CURR:DC?\n": b"2.000000\n"}),
        ("siglent-sdl1000x", {b"MEAS:VOLT?\n": b"3.712000\n", b"MEAS:CURR?\n": b"2.000000\n"}),
        ("bk-8600", {b"MEAS:VOLT:DC?\n": b"3.712E+00\n", b"MEAS:CURR:DC?\n": b"2.0E+00\n"}),
        ("itech-it8500", {b"MEAS:VOLT:DC?\n": b"3.712\n", b"MEAS:CURR:DC?\n": b"2.0000\n"}),
        ("korad-kel103", {b":MEAS:VOLT?\n": b"3.7120V\n", b":MEAS:CURR?\n": b"2.0000A\n"}),
        ("ea-psb10000", {b"MEAS:VOLT?\n": b"3.712 V\n", b"MEAS:CURR?\n": b"-2.00 A\n"}),
    ],
)
@in_skipped_time
async def test_scpi_loads_give_a_discharge_as_negative(profile, replies):
    poll = await last_poll("serial", Talker(replies), f'profile = "{profile}"')
    assert poll.values == {"voltage": 3.712, "current": -2}


@pytest.mark.parametrize(
    ("profile", "model", "current"),
    [
        ("riden-rd6006", "EA9C", 1.5),
        ("riden-rd6006", "EAA0", 1.5),
        ("riden-rd6006", "EAA1", None),  # the RD6006P
        ("riden-rd6018", "EB14", 15),
        ("riden-rd6018", "EB1D", 15),
        ("riden-rd6006", "EB15", None),
    ],
)
@in_skipped_time
async def test_riden_scales_its_current_by_model(profile, model, current):
    registers = dict.fromkeys(range(42), 0) | words(model) | words("01A4 05DC 0001 0000", 10) | {18: 1, 33: 415}
    poll = await last_poll("rtu", Modbus("rtu", registers), f'profile = "{profile}"')
    assert poll.values["current"] == current
    if current:
        assert [poll.values[name] for name in ("voltage", "power", "output_on", "battery_voltage")] == [
            4.2,
            655.36,
            1,
            4.15,
        ]


@in_skipped_time
async def test_pzem_017_from_whole_literal_frames():
    request = bytes.fromhex("01 04 0000 0008 F1CC")
    reply = bytes.fromhex("01 04 10 04D2 0064 007B 0000 86A0 0001 FFFF 0000 10D7")
    poll = await last_poll("rtu", Talker({request: reply}), 'profile = "pzem-017"')
    assert list(poll.values.values()) == [12.34, 1.0, 12.3, 100_000, 65535, 0]


@in_skipped_time
async def test_ozone_supply():
    floats = "41C8 0000  3E19 999A  40A0 0000  4090 0000  4170 0000  4416 0000"
    supply = Modbus("tcp", words(f"{floats} 0001 0001 0007 0002 4090 0000 4170 0000"))
    async with polling("tcp", supply, 'profile = "ozone-supply"') as watch:
        await sleep(0.5)
        supply.holding[14] += 1
        await sleep(1)
    measured = {"temperature": 25, "pressure": approx(0.15), "flow": 5, "voltage": 4.5, "frequency": 15, "power": 600}
    states = {"output_on": 1, "permit": 1, "counter": 8, "heartbeat": 2, "voltage_set": 4.5, "frequency_set": 15}
    assert watch.polls[-1].values == measured | states
    assert len(supply.requests) == TO_GET_IN_STEP["tcp"] + 2
