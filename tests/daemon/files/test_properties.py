import contextlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from daemon.errors import InputError
from daemon.files.cells import read_cell
from daemon.files.numbers import to_number
from daemon.files.regular import RegularBlock
from daemon.files.table import read_table
from models.cycles.cycle import CycleSettings
from tests.daemon.files.test_samples import EXPORTS

decimals = st.builds("{:.{}f}".format, st.floats(-1e7, 1e7), st.integers(0, 7))
any_floats = st.floats(allow_nan=False, allow_infinity=False).map(repr)


@settings(max_examples=200)
@given(st.lists(decimals, min_size=1) | st.lists(decimals | any_floats, min_size=1), st.sampled_from(".,"))
def test_the_quick_parser_gives_exactly_what_float_gives(cells, mark):
    block = RegularBlock("".join(f"7;{cell.replace('.', mark)};x\n" for cell in cells), ";")
    assert block.numbers(1, mark).tolist() == [float(cell) for cell in cells]


@settings(max_examples=400)
@given(st.text("0123456789" * 3 + '..,,-+e :/<>"[é', max_size=18), st.sampled_from(".,"))
def test_the_quick_parser_accepts_nothing_that_the_careful_one_reads_otherwise(cell, mark):
    values = RegularBlock(f"{cell};1\n", ";").numbers(0, mark)
    assert values is None or values.tolist() == [to_number(cell, mark)]


@settings(max_examples=150)
@given(
    st.sampled_from(list(EXPORTS.values())),
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 30), st.text('\n\t ",;.-:#09e\0é', max_size=4)), max_size=4),
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, content, edits):
    data = content if isinstance(content, bytes) else content.encode()
    for start, length, text in edits:
        data = data[:start] + text.encode() + data[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(data)
    with contextlib.suppress(InputError):
        assert not np.isinf(read_table(path).values).any()
    with contextlib.suppress(InputError):
        assert (np.diff(read_cell(path, CycleSettings()).cycle) > 0).all()
