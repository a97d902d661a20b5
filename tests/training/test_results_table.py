import pytest

from inspector.training.qualify.results_table import read_results_table
from inspector_models.errors import InputError

HITS_CSV = "ID,length.inch,depth.inch,hit.miss\n1,0.21,0.04,1\n2,0.095,0.01,0\n3,2,0.5,1\n"
SIGNALS_CSV = "ID,size,Test B\n1,6,192\n2,6.5,-16\n3,7,1375\n"


@pytest.fixture
def read_table(tmp_path):
    def write_and_read(text, size_column=None):
        (tmp_path / "results.csv").write_text(text, encoding="utf-8")
        return read_results_table(tmp_path / "results.csv", size_column)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        HITS_CSV,
        "\ufeffCrack length, plate 4\r\n\r\n" + HITS_CSV.replace("\n", "\r\n,,,\r\n"),
        HITS_CSV.replace(",", ";").replace(".", ","),
        HITS_CSV.replace(",1\n", ",Hit\n").replace(",0\n", ",Miss\n").replace(",", "\t"),
    ],
)
def test_hits_are_read_from_any_spreadsheet_dialect(read_table, text):
    table = read_table(text)
    assert table.sizes.tolist() == [0.21, 0.095, 2]
    assert table.hits.tolist() == [True, False, True]
    assert table.signals is None


def test_size_column_can_be_selected(read_table):
    assert read_table(HITS_CSV).other_size_columns == ["depth.inch"]
    assert read_table(HITS_CSV, "Depth.inch").sizes.tolist() == [0.04, 0.01, 0.5]


def test_only_remaining_column_is_the_signal(read_table):
    assert read_table(SIGNALS_CSV).signals.tolist() == [192, -16, 1375]
    assert read_table("size,Test B,Remarks\n6,192,faint\n").signals.tolist() == [192]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("Plate 4\n", "line 1: neither a scan"),
        (HITS_CSV.replace("0.095", "NA"), "line 3: length.inch: expected a number .* got 'NA'"),
        (HITS_CSV.replace("0.095", "0"), "line 3: length.inch: expected a number .* got '0'"),
        (HITS_CSV.replace(",0\n", ",2\n"), "line 3: hit.miss: expected 1 .* got '2'"),
        (HITS_CSV + "4,0.3", "line 5: the row is cut off"),
        (SIGNALS_CSV + "Total,19.5,1551\n", "line 5: a row named Total"),
        (SIGNALS_CSV.replace("1375", '"1,375"'), "line 4: Test B is '1,375', which is ambiguous"),
        ("size,Test A,Test B\n1,2,3\n", "line 1: .*expected one column named hit or response"),
    ],
)
def test_invalid_table_is_rejected_with_its_line_number(read_table, text, message):
    with pytest.raises(InputError, match=rf"results\.csv: {message}"):
        read_table(text)
