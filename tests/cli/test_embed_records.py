"""`suri embed` finds the records of CSV, TSV and JSON files, as Python's own writers save them."""

import csv
import io
import json

import pytest

TEXTS = ["plain", 'a, "b"; c\td | e', "two\n\nlines", "é 字 \\", "] } ["]
RECORDS = [{"id": f"n{i}", "note": "x,y", "text": text} for i, text in enumerate(TEXTS)]


@pytest.fixture(scope="module")
def embed(suri, model, tmp_path_factory):
    """embed(name, content, *flags) -> the finished command, for a file with that content."""
    folder = tmp_path_factory.mktemp("records")

    def run(name, content, *flags, check=True):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return suri("embed", model("nomic-embed", "F16"), "-f", folder / name, *flags, check=check)

    return run


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture(scope="module")
def expected(embed):
    output = embed("in.jsonl", json_lines(RECORDS)).stdout
    assert len({str(json.loads(line)["embedding"]) for line in output.splitlines()}) == len(TEXTS)
    return output


def table(**dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([RECORDS[0], *(record.values() for record in RECORDS)])
    return file.getvalue()


FILES = {
    "commas.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "bars.csv": table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t"),
    "quoted.CSV": "\ufeff" + table(quoting=csv.QUOTE_ALL),
    "windows.csv": table(lineterminator="\n").replace("\n", "\r\n"),
    "stated.csv": "sep=;\r\n" + table(delimiter=";"),
    "empty-rows.csv": "\r\n,,\r\n" + table().replace("\r\n", "\r\n,,\r\n\r\n"),
    "capitals.csv": table().replace("id,note,text", "ID, Note, Text"),
    "header-again.csv": table().replace("n1,", "id,note,text\r\nn1,"),
    "compact.json": json.dumps(RECORDS, ensure_ascii=False),
    "indented.JSON": "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "lines.json": json_lines(RECORDS),
    "jq.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("name", FILES)
def test_each_record_gets_one_vector(embed, expected, name):
    assert embed(name, FILES[name]).stdout == expected


def test_flags_name_the_format_and_the_field(embed, expected):
    content = table().replace("text", "body")
    assert embed("in.dat", content, "--input-format", "csv", "--field", "body").stdout == expected
    assert embed("in.csv", "a,b\n", "--input-format", "text").stdout == embed("in", "a,b").stdout


@pytest.mark.parametrize(
    "name, content, texts",
    [
        ("strings.json", json.dumps(TEXTS), TEXTS),
        ("none.json", " [\n] ", []),
        ("one-column.csv", 'text\na, b; c\n"d\ne"\n', ["a, b; c", "d\ne"]),
        ("empty-cell.csv", "n,text\n1,\n2,b\n", ["", "b"]),
        ("unquoted.tsv", 'n\ttext\n1\t"Hi," I said\n2\t5" nails\n', ['"Hi," I said', '5" nails']),
        ("prose.txt", "[1] See below\n", ["[1] See below"]),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_other_shapes(embed, name, content, texts):
    assert embed(name, content).stdout == embed("in.jsonl", json_lines(texts)).stdout


def test_a_long_json_line_may_be_cut_anywhere(embed, expected):
    records = [record | {"note": '字😀\ufeff"\\' * 9001} for record in RECORDS]
    assert embed("long.json", json.dumps(records, ensure_ascii=False)).stdout == expected


@pytest.mark.parametrize(
    "name, content, done_before, words",
    [
        ("a.csv", "id,body\n1,a\n", 0, ["line 1", '"id", "body"', "--field"]),
        ("a.csv", "no header\nhere\n", 0, ["line 1", "--input-format text"]),
        ("a.csv", "text,text\na,b\n", 0, ["line 1", "more than one column"]),
        ("a.csv", "id,text\n1,a\n2,b, c\n", 1, ["line 3", "2 cells", "has 3"]),
        ("a.csv", "id,text\n1,a\nb\n", 1, ["line 3", "has 1"]),
        ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n', 1, ["line 3", "never closed"]),
        ("a.csv", 'id,text\n1,"a \\"b\\" c"\n', 0, ["line 2", "closing quote"]),
        ("a.csv", "text\ncafé".encode("cp1252"), 0, ["line 2", "not UTF-8"]),
        ("a.json", '["a"]'.encode("utf-16"), 0, ["UTF-16"]),
        ("a.json", '["a",\n{"body": "b"}]', 1, ["line 2, item 2", "--field"]),
        ("a.json", '{"data": ["a"]}', 0, ["--field"]),
        ("a.json", '["a", null]', 1, ["item 2", "string or object"]),
        ("a.json", '["a" "b"]', 1, ["comma"]),
        ("a.json", '["a", "b"', 2, ["ends before"]),
        ("a.json", '["a", {"text": "b', 1, ["item 2", "ends before"]),
        ("a.json", '["a"]\n["b"]', 1, ["line 2", "after the array"]),
        ("a.txt", '{"text": "a"}', 0, ["looks like JSON", "--input-format"]),
        ("a.txt", '[\n"a"\n]', 0, ["looks like JSON"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_what_is_unclear_is_named_and_not_guessed(embed, name, content, done_before, words):
    done = embed(name, content, check=False)
    assert (done.returncode, len(done.stdout.splitlines())) == (1, done_before)
    for word in [name, *words]:
        assert word in done.stderr.splitlines()[-1]
