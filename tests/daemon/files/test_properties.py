import contextlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from daemon.errors import InputError
from daemon.files.cells import read_cell
from daemon.files.grid import Field, Grid
from daemon.files.numbers import to_number
from daemon.files.table import read_table
from daemon.files.text import TextBlock
from models.cycles.cycle import CycleSettings
from tests.daemon.files.test_samples import EXPORTS

decimals = st.builds("{:.{}f}".format, st.floats(-1e7, 1e7), st.integers(0, 7))
any_floats = st.floats(allow_nan=False, allow_infinity=False).map(repr)


def read_column(cells, mark):
    """From a block of its own, so that the cells have no say in the layout."""
    blocks = [TextBlock(1, f"n;x;note\n1;2{mark}5;a\n"), TextBlock(3, "".join(f"7;{cell};a\n" for cell in cells))]
    _, chunk = Grid(iter(blocks)).chunks([Field(0), Field(1)])
    return chunk.columns[1]


@settings(max_examples=100)
@given(st.lists(decimals | any_floats, min_size=1), st.sampled_from(".,"))
def test_numbers_are_read_exactly(cells, mark):
    assert read_column([cell.replace(".", mark) for cell in cells], mark).tolist() == [float(cell) for cell in cells]


@settings(max_examples=300)
@given(st.text("0123456789" * 3 + "..,,-+e :/_[é", max_size=6), st.sampled_from(".,"))
def test_a_cell_in_a_regular_block_reads_as_it_does_alone(cell, mark):
    expected = np.nan
    with contextlib.suppress(ValueError):
        expected = to_number(cell, mark)
    np.testing.assert_equal(read_column([cell], mark), [expected])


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
        assert (np.diff(read_cell(path, CycleSettings()).age) >= 0).all()
