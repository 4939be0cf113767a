"""A file with decimal commas gives the clean file's numbers, or an error that names the cell."""

import csv
import random

import pytest

from upslope.intake.sources import Reader
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Data


@pytest.fixture
def read(tmp_path):
    def column(cells, separator=";", beside="a", **types):
        with (path := tmp_path / "a.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([("text", "x"), *((beside, cell) for cell in cells)])
        return [entry.record.fields["x"] for entry in Reader(Data(path=path, labels=["x"], types=types)).read(path)]

    return column


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("thousands", ["", ".", " ", "\u00a0", "'"])
def test_a_semicolon_file_gives_the_clean_files_numbers(read, seed, thousands):
    chance = random.Random(seed)
    numbers = [(chance.uniform(-1, 1) * 10 ** chance.randrange(8), chance.randrange(4)) for _ in range(30)]
    clean = [f"{number:.{digits}f}" for number, digits in numbers]
    local = [f"{n:_.{digits}f}".replace(".", ",").replace("_", thousands) for n, digits in numbers]
    assert read(local) == read(clean, ",") == clean
    assert read(local, x="number") == read(clean, ",", x="number") == [float(cell) for cell in clean]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["12,5 %", "3,25 €", "1,5E-3", "n/a"], {}, ["12.5 %", "3.25 €", "1.5E-3", "n/a"]),
        (["1,234", "5,678"], {"beside": "0,5"}, ["1.234", "5.678"]),
        (["1,5", "2,5"], {"separator": "\t", "x": "number"}, [1.5, 2.5]),
        (["1,5", "2,5"], {"x": "text"}, ["1,5", "2,5"]),
        (["1,5", "2,3,7"], {}, ["1,5", "2,3,7"]),
        (["1,200", "35"], {"separator": ","}, ["1,200", "35"]),
        (["It costs 1,5 or 2,5 euros", "yes, no"], {}, ["It costs 1,5 or 2,5 euros", "yes, no"]),
    ],
)
def test_a_column_is_read_in_its_one_sensible_way(read, cells, options, expected):
    assert read(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["7", "1,234"], {}, "a.csv:3: x is '1,234'"),
        (["7", "1,234"], {"x": "number"}, "a.csv:3: x is '1,234'"),
        (["0.5", "1,5", "2,5"], {}, "a.csv:3: x is '1,5'"),
        (["Paris", "1,5", "2,5"], {}, "a.csv:3: x is '1,5'"),
        (["56", "1.234"], {"beside": "0,5"}, "a.csv:3: x is '1.234'"),
        (["7", "1,5", "2,5"], {"separator": ","}, "a.csv:3: x is '1,5'"),
    ],
)
def test_a_cell_with_two_meanings_is_an_error_that_names_it(read, cells, options, message):
    with pytest.raises(InputError, match=message):
        read(cells, **options)
