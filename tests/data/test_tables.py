import csv
import datetime
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

import wring_jax as wj
from wring_jax import InputError, WringWarning
from wring_jax.data.tabular.tables import find_column, read_table, write_csv

CLEAN = "file,gender,race\n001.jpg,Male,NA\n002.jpg,,East Asian\n003.jpg,Female,None\n"
ROWS = [["001.jpg", "Male", "NA"], ["002.jpg", "", "East Asian"], ["003.jpg", "Female", "None"]]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "title": "Faces, as labelled in 2024\n\n" + CLEAN,
    "padded title and notes": "Faces,,\nExported,today,\n,,\n" + CLEAN,
    "quoted title of two lines": '"Faces\n2024",,\n' + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "quotes after spaces": CLEAN.replace(",East Asian", ', "East Asian" '),
    "spaces after quotes": CLEAN.replace("002.jpg,", '"002.jpg" ,'),
    "separators at the ends": CLEAN.replace("\n", ",\n"),
    "separators after the rows only": CLEAN.replace("NA\n", "NA,\n"),
    "no last newline": CLEAN.strip(),
}


def cells(frame):
    return frame.fillna("").to_numpy().tolist()


def saved(tmp_path, content, name="labels.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_clean_table(tmp_path, form):
    table = read_table(saved(tmp_path, SAVED[form]))
    assert list(table.columns) == ["file", "gender", "race"]
    assert cells(table) == ROWS


def test_parquet_and_the_fullest_sheet_of_a_workbook(tmp_path):
    pd.DataFrame(ROWS, columns=["file", "gender", "race"]).to_parquet(tmp_path / "labels.parquet")
    assert cells(read_table(tmp_path / "labels.parquet")) == ROWS
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    for row in [["Faces"], [], ["file", "gender", "race"], ROWS[0], [], *ROWS[1:]]:
        sheet.append(row)
    book.save(tmp_path / "labels.XLSX")
    with pytest.warns(WringWarning, match="Reading 'data'"):
        assert cells(read_table(tmp_path / "labels.XLSX")) == ROWS


@pytest.mark.parametrize(
    ("other", "refused"),
    [
        ({"Gender": list("mf") * 10, "checked by": "x", "note": "y"}, True),
        ({"file": ["a.jpg"], "gender": ["f"]}, True),
        ({"gender": list("fm"), "count": [10, 10]}, False),
        ({"change": range(20)}, False),
    ],
    ids=["a draft", "another part", "a summary", "a log"],
)
def test_two_sheets_that_could_be_the_table_are_refused(tmp_path, other, refused):
    table = pd.DataFrame({"file": [f"{row}.jpg" for row in range(20)], "gender": list("fm") * 10})
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame(other).to_excel(book, sheet_name="other", index=False)
        table.to_excel(book, sheet_name="final", index=False)
    with pytest.raises(InputError, match="several sheets") if refused else pytest.warns(WringWarning, match="'final'"):
        assert cells(read_table(path)) == cells(table)
    (book := openpyxl.load_workbook(path))["other"].sheet_state = "hidden"
    book.active = 1
    book.save(path)
    assert cells(read_table(path)) == cells(table)


def test_a_sheets_last_row_may_be_unlabelled(tmp_path):
    pd.DataFrame({"g": ["a", "b", None]}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.warns(WringWarning, match="1 count as unlabelled"):
        assert cells(read_table(tmp_path / "t.xlsx", rows=3)) == [["a"], ["b"], [""]]


def test_long_ids_beside_a_missing_one_keep_their_digits(tmp_path):
    table = read_table(saved(tmp_path, '{"id": 1234567890123456789}\n{"g": "a"}\n', "t.jsonl"))
    assert cells(table) == [["1234567890123456789", ""], ["", "a"]]


@pytest.mark.parametrize(
    ("content", "header", "rows"),
    [
        (",gender\n0,Male\n1,Female\n", ["column 1", "gender"], [["0", "Male"], ["1", "Female"]]),
        ("id;score\na;1,5\nb;2,5\n", ["id", "score"], [["a", "1,5"], ["b", "2,5"]]),
        ("query\ncalm, kind\nloud\nshy\n", ["query"], [["calm, kind"], ["loud"], ["shy"]]),
        ("query,set\ncalm\nloud\nshy,a\n", ["query", "set"], [["calm", ""], ["loud", ""], ["shy", "a"]]),
        ("query,relevant\nshoes,type=a|b|c\n", ["query", "relevant"], [["shoes", "type=a|b|c"]]),
        ("Face labels\n\ngender\nm\nf\n", ["gender"], [["m"], ["f"]]),
        ("hair colour\n\nred\nred\n", ["hair colour"], [["red"], ["red"]]),
        ('a,b\n"x\ny","say ""z"""\n', ["a", "b"], [["x\ny", 'say "z"']]),
    ],
)
def test_awkward_shapes(tmp_path, content, header, rows):
    table = read_table(saved(tmp_path, content))
    assert (list(table.columns), cells(table)) == (header, rows)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "is empty"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "a.csv", "line 3 has 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n7,8\n', "a.csv", "starts on line 3"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "a.csv", "starts on line 2"),
        ("a,a\n1,2\n", "a.csv", "two columns called 'a'"),
        ("a,b\n1,é\n".encode("cp1252"), "a.csv", "line 2 is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "a.csv", "not UTF-8"),
        ("<!DOCTYPE html><p>Quota exceeded", "a.csv", "web page"),
        (CLEAN, "a.xlsx", "not a readable .xlsx"),
        (CLEAN, "a.parquet", "not a whole Parquet"),
        (b"\xd0\xcf\x11\xe0", "a.xls", "Save it as .xlsx"),
    ],
)
def test_refusals_name_the_file_and_cause(tmp_path, content, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_table(saved(tmp_path, content, name))


@pytest.mark.parametrize("dates", [("03-Sep", "Oct-19"), ("9-Mar", "19-Oct")])
def test_fairface_ages_that_became_dates_are_mended(tmp_path, dates):
    with pytest.warns(WringWarning, match="age bands into dates"):
        table = read_table(saved(tmp_path, f"Age,x\n{dates[0]},a\n20-29,b\n{dates[1]},c\n"))
    assert table["Age"].tolist() == ["3-9", "20-29", "10-19"]


def test_date_cells_are_mended_only_among_fairface_ages(tmp_path):
    dates = [datetime.datetime(2023, 9, 3), datetime.datetime(2019, 10, 1)]
    pd.DataFrame({"age": [*dates, "0-2"], "taken": [*dates, "0-2"]}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.warns(WringWarning, match="age bands"):
        table = read_table(tmp_path / "a.xlsx")
    assert cells(table) == [["3-9", "2023-09-03"], ["10-19", "2019-10-01"], ["0-2", "0-2"]]


def test_fashions_unquoted_commas_are_rejoined(tmp_path):
    table = read_table(saved(tmp_path, "id,season,productDisplayName\n1,Fall,Tie, Belt, Cap\n2,Fall,Cap\n3,Fall,Bag\n"))
    assert table["productDisplayName"].tolist() == ["Tie, Belt, Cap", "Cap", "Bag"]


def test_columns_are_found_whatever_their_case_and_spacing():
    frame = pd.DataFrame(columns=["Sub Category", "baseColour", "Race", "RACE"])
    assert find_column(frame, "subCategory", "t") == "Sub Category"
    assert find_column(frame, "color", "t") == "baseColour"
    assert find_column(frame, "RACE", "t") == "RACE"
    with pytest.raises(InputError, match="could be 'Race' or 'RACE'"):
        find_column(frame, "race", "t")
    with pytest.raises(InputError, match=r"t has no column 'Rase'. Did you mean 'Race'"):
        find_column(frame, "Rase", "t")


def test_written_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "a\r=1", "-1", "plain"]
    frame = pd.DataFrame({"=text": texts, "category": pd.Categorical(texts), "number": -0.5})
    write_csv(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    safe = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =1", "a\n=1", "-1", "plain"]
    assert header == ["'=text", "category", "number"]
    assert rows == [[text, text, "-0.5"] for text in safe]
    assert frame["=text"].tolist() == texts


def test_readers_load_no_heavy_library():
    code = (
        "import sys, wring_jax.data.concepts; assert 'PIL' not in sys.modules;"
        "import wring_jax.data.images.sources, wring_jax.data.text.queries;"
        "import wring_jax.data.text.prompts, wring_jax.data.demo;"
        "print({'jax', 'torch', 'openpyxl', 'tensorflow_datasets'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_comma_in_a_title_is_not_the_separator(tmp_path):
    (tmp_path / "labels.csv").write_text("Labels, January\nfile;gender\na.jpg;Female\nb.jpg;Male\n")
    store = wj.load_store({"b.jpg": [0.0, 1.0], "a.jpg": [1.0, 0.0]}, tmp_path / "labels.csv")
    assert store.labels["gender"].tolist() == ["Male", "Female"]
