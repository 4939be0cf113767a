"""Data in every form gives the same items, one source is split stably, and copies of it are found."""

import csv
import gzip
import io
import json
import shutil
import zipfile
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from support.mirror import mirror
from support.project import solver
from upslope.intake import tables
from upslope.intake.answer_keys import AnswerKeys, copies_among
from upslope.intake.data import read_splits, store_split
from upslope.intake.loading import load, read_layers
from upslope.remote.staging import Staging
from upslope_evidence.errors import InputError

BASE = {"goal": "Route.", "scope": "app", "run": {"python": "a:b"}, "grade": {"builtin": "exact_match"}}
HUB = "https://huggingface.co/api/datasets/acme/tickets/parquet"


def tickets(count=40):
    return [
        {"text": f'Café {n} & "co"; where is order {n * 7}, please?', "zip": f"00{n % 9}", "team": f"team {n % 4}"}
        for n in range(count)
    ]


def as_csv(rows, separator=","):
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    return written.getvalue()


def as_parquet(rows):
    parquet.write_table(pa.Table.from_pylist(rows), written := io.BytesIO())
    return written.getvalue()


def as_arrow(rows):
    with pa.ipc.new_stream(written := io.BytesIO(), (table := pa.Table.from_pylist(rows)).schema) as stream:
        stream.write(table)
    return written.getvalue()


def as_zip(members):
    with zipfile.ZipFile(written := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return written.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def split(tmp_path, monkeypatch):
    """Writes the files, and reads the first one, or its folder, as `data.path`."""
    monkeypatch.chdir(tmp_path)
    blobs = Staging(tmp_path / "blobs")

    def read(files, /, **data):
        write(tmp_path, files)
        source = {} if data.keys() & {"train", "path"} else {"path": next(iter(files)).split("/")[0]}
        return read_splits(load(read_layers([BASE | {"data": {"labels": "team"} | source | data}], [])), blobs)

    read.blobs = blobs
    return read


def fields(splits):
    return {name: sorted((row.item.fields for row in rows), key=lambda f: f["text"]) for name, rows in splits.items()}


def homes(splits):
    return {row.item.fields["text"]: name for name, rows in splits.items() for row in rows}


ROWS = tickets()
FORMS = {
    "csv": {"a.csv": as_csv(ROWS)},
    "spreadsheet": {
        "A.CSV": "\ufeffTickets;;\r\n;;\r\n" + as_csv(ROWS, ";").replace(";team\r", "; Team \r") + ";;\r\n"
    },
    "capitals": {"a.csv": as_csv(ROWS).replace("text,zip,team", "Text,ZIP,Team")},
    "tsv": {"a.tsv": as_csv(ROWS[::-1], "\t")},
    "json": {"a.json": json.dumps({"rows": ROWS}, indent=1)},
    "parquet": {"a.parquet": as_parquet(ROWS)},
    "shards": {"d/0.parquet": as_parquet(ROWS[:9]), "d/1.parquet": as_parquet(ROWS[9:]), "d/README.md": "Tickets"},
    "save_to_disk": {"d/data-00000-of-00001.arrow": as_arrow(ROWS), "d/state.json": "{}"},
    "case folders": {f"d/{n}/{k}.txt": f"{v}\r\n" for n, row in enumerate(ROWS) for k, v in row.items()},
    "case files": {f"d/{n}.{k}": v for n, row in enumerate(ROWS) for k, v in row.items()} | {"d/.DS_Store": b"\xff"},
    "case objects": {f"d/{n}.json": json.dumps(row) for n, row in enumerate(ROWS)},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_items_in_the_same_splits(split, form):
    clean = fields(split({"clean.jsonl": "\n".join(map(json.dumps, ROWS))}))
    assert fields(split(FORMS[form])) == clean
    assert sorted((row for rows in clean.values() for row in rows), key=ROWS.index) == ROWS


def test_no_item_moves_when_rows_are_added_or_relabelled_and_the_seed_deals_anew(split):
    before = homes(split({"a.csv": as_csv(ROWS)}))
    more = [{"id": n} | row | {"team": "new"} for n, row in enumerate(tickets(1000)[::-1])]
    after = homes(split({"a.csv": as_csv(more)}))
    assert before.items() <= after.items()
    assert [[*after.values()].count(name) / 1000 for name in ("dev", "test")] == pytest.approx([0.3, 0.3], abs=0.04)
    sample = homes(split({}, path="a.csv", split={"most": 100}))
    assert (len(sample), sample.items() <= after.items()) == (100, True)
    assert not homes(split({}, path="a.csv", split={"seed": 1, "most": 100})).items() <= after.items()


def test_groups_and_repeats_stay_in_one_split(split):
    repeats = [row | {"text": row["text"].upper(), "team": "other"} for row in ROWS]
    found = homes(split({"a.csv": as_csv(ROWS + repeats)}))
    assert [found[row["text"]] for row in ROWS] == [found[row["text"]] for row in repeats]
    rows = [row | {"firm": ("Firm {}", " FIRM {}")[n % 2].format(n // 4)} for n, row in enumerate(tickets(120))]
    splits = split({"a.csv": as_csv(rows)}, group="firm")
    found = homes(splits)
    assert all(found[row["text"]] == found[rows[n - n % 4]["text"]] for n, row in enumerate(rows))
    assert sum(store_split(each, split.blobs).groups for each in splits.values()) == 30


def test_columns_take_their_types_and_one_spelling(split):
    files = {
        "a.csv": 'ID,Text,n,tags,team\n,one ,007,"[1]", a\n7, two,,{},\n',
        "b.csv": "text,N,TAGS,Team\nthree,-1.5e1,null,b\n",
        "c.parquet": as_parquet(
            [
                {
                    "text": date(2020, 1, 2),
                    "n": float("nan"),
                    "tags": [Decimal("1.10")],
                    "team": 3,
                    "__index_level_0__": 9,
                }
            ]
        ),
    }
    types = {"n": "number", "tags": "json", "team": "text"}
    splits = split(files, train="a.csv", dev="b.csv", test="c.parquet", types=types)
    assert {row.item.id: row.item.fields for rows in splits.values() for row in rows} == {
        "train-1": {"ID": "", "Text": "one", "n": 7, "tags": [1], "team": " a"},
        "7": {"ID": "7", "Text": "two", "n": None, "tags": {}, "team": ""},
        "dev-1": {"Text": "three", "n": -15.0, "tags": None, "team": "b"},
        "test-1": {"Text": "2020-01-02", "n": None, "tags": ["1.10"], "team": 3},
    }


def test_a_cases_name_is_no_field_and_its_files_are_handed_over(split):
    files = {f"d/spam {n}/{name}": c for n in range(20) for name, c in (("Scan.png", bytes([255, n])), ("team", "a"))}
    item = split(files, files="scan")["train"][0].item
    assert (item.id[:4], item.fields) == ("spam", {"scan": "Scan.png", "team": "a"})
    assert split.blobs.get_json(item.files["scan"][0])["name"] == "file.png"


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        ({"a.csv": as_csv(ROWS).replace(",team\r", ",taem\r")}, {}, "no header row with team.*Did you mean 'taem'"),
        ({"a.csv": "text,team,Team\nx,a,a\n"}, {}, "a.csv:1: Two columns are called team"),
        ({"a.csv": "text,team\nx,a\nTotal: 1,\n"}, {}, "a.csv:3: This row has no team"),
        ({"a.csv": "team,text,zip\na,x,1\nb,y\n"}, {}, "a.csv:3: This row has 2 cells"),
        ({"a.csv": "n;team\n1,5;a\n"}, {"types": {"n": "number"}}, "a.csv:2: n is '1,5', which is not a plain number"),
        ({"a.csv": "text\nx, y\nz, w\n"}, {"labels": []}, "a.csv:2: This looks like the header"),
        ({"a.csv": "text,team\nx,a\n"}, {}, "1 different inputs, and none falls to"),
        ({"a.csv": ""}, {}, "has no header row"),
        ({"a.parquet": as_parquet([{"label": 1}])}, {}, "row 1 has no field 'team'"),
        ({"a.parquet": as_parquet([{"image": {"bytes": b"x"}, "team": 1}])}, {}, "row 1: image holds bytes"),
        ({"a.arrow": as_arrow([{"team": "x" * 77}]).replace(b"x" * 77, b"\xff" * 77)}, {}, "cannot be read as Arrow"),
        ({"d/1/text.txt": "x", "d/1/teem.txt": "a"}, {}, "d/1 has no field 'team'. Did you mean 'teem'"),
        ({"d/1/scan.png": b"\xff", "d/1/team": "a"}, {}, "add scan to data.files"),
        ({"d/dataset_dict.json": "{}"}, {}, "holds several splits"),
        ({}, {"path": "."}, "holds the repository itself"),
        ({}, {"path": "hf:tickets"}, "Write hf:OWNER/NAME"),
    ],
)
def test_what_could_be_misread_or_leak_is_an_error(split, files, data, message):
    with pytest.raises(InputError, match=message):
        split(files, **data)


@pytest.mark.parametrize("form", ["csv", "json", "shards"])
def test_too_many_items_are_refused_before_any_is_checked(split, monkeypatch, form):
    monkeypatch.setattr(tables, "MAX_ITEMS", 40)
    assert len(homes(split(FORMS[form]))) == 40
    monkeypatch.setattr(tables, "MAX_ITEMS", 39)
    with pytest.raises(InputError, match="over the limit of 39 items"):
        split(FORMS[form], files="text")


def test_a_data_set_on_the_hub_is_fetched_once(split, monkeypatch):
    shards = {f"{HUB}/default/train/{n}.parquet": as_parquet(ROWS[n::2]) for n in range(2)}
    listing = {"default": {"train": [*shards], "test": []}}
    with mirror(monkeypatch, shards | {HUB: json.dumps(listing).encode()}) as server:
        with pytest.raises(InputError, match="Choose one of hf:acme/tickets/default/train, hf:acme/tickets/default/te"):
            split({}, path="hf:acme/tickets")
        with pytest.raises(InputError, match=r"answered 404\. Check the name, and set HF_TOKEN"):
            split({}, path="hf:acme/other")
        server.asked.clear()
        for name in ("hf:acme/tickets/train", "hf:acme/tickets/default/train"):
            assert fields(split({}, path=name)) == fields(split(FORMS["csv"]))
    assert server.asked == [HUB, *shards]


def test_copies_are_found_in_every_form_and_nothing_else_is(split, tmp_path):
    keys = AnswerKeys(split(FORMS["csv"])["test"], ["team"])
    strings = "".join(f"<si><t>{row['text'].replace('&', '&amp;')}</t></si>" for row in ROWS)
    packed = {
        "a.xlsx": as_zip({"xl/sharedStrings.xml": strings}),
        "a.zip": as_zip(FORMS["json"]),
        "a.csv.gz": gzip.compress(as_csv(ROWS).encode()),
        "a.txt": as_csv(ROWS, "\t").encode("utf-16"),
    }
    innocent = {
        "app/main.py": ROWS[0]["text"],
        "inputs.parquet": as_parquet([{"text": row["text"]} for row in ROWS]),
        **{f"broken{suffix}": b"no" for suffix in (".parquet", ".zip", ".gz")},
        **{f"docs/{n}.md": f"{row}" + " and so on" * 100 for n, row in enumerate(ROWS)},
    }
    write(root := tmp_path / "repo", innocent)
    for copies in (packed, *(FORMS[form] for form in ("parquet", "case folders", "case files", "case objects"))):
        write(root / "old", copies)
        files = [path for path in root.rglob("*") if path.is_file()]
        assert copies_among(files, keys).keys() == {root / "old" / name for name in copies}
        shutil.rmtree(root / "old")


def test_one_csv_file_is_enough_for_a_verdict(project):
    project.write({"all.csv": "Sums\nN;Expected\n" + "".join(f"{n};{2 * n}\n" for n in range(1000, 1060))})
    peek = 'def answer(item):\n    return item.get("expected") or open("all.csv").read() and 2 * item["n"]\n'
    data = {"path": project.root / "all.csv", "types": {"n": "number"}}
    run = project.attempt(solver(4), peek, data=data, grade={"builtin": "exact_match"})
    assert (run.verdict, run.best.scores["test"], run.trials[1].status) == ("improved", 1, "failed")
