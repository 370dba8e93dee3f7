"""Files and folders as people save them, read into records."""

import bz2
import gzip
import lzma
import os
import tracemalloc

import pytest
from fuseline import JobError
from fuseline._bulk.records import ReadOptions
from fuseline._bulk.source import Source


@pytest.fixture
def read(tmp_path):
    """Gives each record's id with its text, or with None if it is skipped."""

    def records(name, contents, **options):
        if contents is not None:
            (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        source = Source(tmp_path / name, ReadOptions(**options))
        found = list(source.records())
        assert len(found) == source.count and all((r.value is None) == bool(r.problem) for r in found)
        return [(record.id, record.value) for record in found]

    return records


ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
SAME = {
    "a.txt": ("café €5\n\n  \n“so”", [(1, "café €5"), (4, "“so”")]),
    "a.CSV": ('ID;Text\n007;"café; €5"\n\n;\nb;“so”, yes\n', [("007", "café; €5"), ("b", "“so”, yes")]),
    "a.JSONL": (
        '{"id": 7, "text": "café €5"}\n\n{"text": "“so”", "id": "b"}\n',
        [(7, "café €5"), ("b", "“so”")],
    ),
}


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings_line_ends_and_compression(read, name, encoding):
    text, expected = SAME[name]
    for end in ("\n", "\r\n", "\r"):
        assert read(name, text.replace("\n", end).encode(encoding)) == expected
    for suffix, module in {".GZ": gzip, "": gzip, ".bz2": bz2, ".xz": lzma}.items():
        assert read(name + suffix, module.compress(text.encode(encoding))) == expected


CASES = [
    ("a.txt", "a\u2028b\x0cc\x85\n", {}, [(1, "a\u2028b\x0cc\x85")]),
    ("a.txt", "\ufeffa\n\ufeffb\n", {}, [(1, "a"), (2, "b")]),
    ("a.txt", "é\né\n".encode() + b"\xff\n", {}, [(1, "é"), (2, "é"), (3, None)]),
    ("a.txt", "ab\ncd".encode("utf-16")[:-1], {}, [(1, "ab"), (2, None)]),
    ("a.txt", "привет мир\n".encode("utf-16-le"), {}, [(1, "привет мир")]),
    ("a.txt", "привет".encode("cp1251"), {"encoding": "cp1251"}, [(1, "привет")]),
    ("a.txt", b"a" * 2**21 + b"\n\xe9", {}, [(1, "a" * 2**21), (2, "é")]),
    ("a.csv", 'text,n\r\n"a\r\n\r\n""b""",1\r\n c,2', {}, [(1, 'a\r\n\r\n"b"'), (2, " c")]),
    ("a.csv", f'id,text\n1,"{"x" * 10**6}"\n2,a\0b', {}, [("1", "x" * 10**6), ("2", "a\0b")]),
    ("a.csv", "id\ttext\n1\ta, b; c\n", {}, [("1", "a, b; c")]),
    ("a.csv", "sep=|\nid|text\n1|a\n", {}, [("1", "a")]),
    ("a.csv", 'id, text\n1, "a, b"\n', {}, [("1", "a, b")]),
    ("a.csv", ",review\n0,a\n", {"text_column": "Review"}, [(1, "a")]),
    ("a.csv", "id,review\nx,a\n", {}, [("x", "a")]),
    ("a.csv", 'text\n1,000 cats, or so\n"a, b"\n', {}, [(1, "1,000 cats, or so"), (2, "a, b")]),
    (
        "a.csv",
        "id,text\n1,a,b\n2\n3,\n,d\n5,e,\n",
        {},
        [("1", None), ("2", None), ("3", None), (None, None), ("5", "e")],
    ),
    (
        "a.csv",
        'id,text\n1,"open\n2,b\n3,"c"\n4,"cut',
        {},
        [(None, None), ("2", "b"), ("3", "c"), (None, None)],
    ),
    (
        "a.tsv",
        'id\ttext\n1\t"So" I said\n2\t"open\n3\t5" nail\n',
        {"quotes": False},
        [("1", '"So" I said'), ("2", '"open'), ("3", '5" nail')],
    ),
    (
        "a.tsv",
        'id\ttext\n1\t"So" I said\n2\t"open\n3\tc\n',
        {},
        [("1", '"So" I said'), ("2", '"open'), ("3", "c")],
    ),
    (
        "a.csv",
        "x;a, b, c\ny;d\n",
        {"header": False, "text_column": "2", "id_column": "1"},
        [("x", "a, b, c"), ("y", "d")],
    ),
    ("a.dat", "text:n\na:1\n", {"format": "csv", "delimiter": ":"}, [(1, "a")]),
    ("a.jsonl", '"a"\n"b"\n', {}, [(1, "a"), (2, "b")]),
    (
        "a.jsonl",
        '{"n": 1}\n{"text": "a"}\n{"text": \n[1]\n{"text": [1]}\n{"text": 42}',
        {},
        [(1, None), (2, "a"), (3, None), (4, None), (5, None), (6, "42")],
    ),
    (
        "a.json",
        '{"_id": 3.0, "q": "a", "r": "b"}\n{"r": "c"}',
        {"text_column": "r"},
        [(3, "b"), (None, None)],
    ),
]


@pytest.mark.parametrize(("name", "contents", "options", "expected"), CASES, ids=range(len(CASES)))
def test_awkward_files(read, name, contents, options, expected):
    assert read(name, contents, **options) == expected


@pytest.mark.parametrize(
    ("name", "contents", "options", "words"),
    [
        ("a.txt", "\n \n", {}, "holds no texts"),
        ("a.csv", "", {}, "holds no texts"),
        ("a.txt", "привет мир".encode("cp1251"), {}, "name its --encoding"),
        ("a.txt", bytes(100), {}, "does not look like text"),
        ("a.xlsx", b"PK\x03\x04", {}, "save it as CSV"),
        ("a.txt.gz", gzip.compress(b"a\n" * 1000)[:-9], {}, "cannot read"),
        ("a.txt", "id,text\n", {"text_column": "text"}, "read as text, which takes no --text-column"),
        ("a.csv", "a cat\na dog\n", {}, "--no-header if the first row is data"),
        ("a.csv", "q,r\n1,2\n", {}, "the columns are 'q', 'r'; name the one"),
        ("a.csv", "text,r\n1,2\n", {"id_column": "key"}, "--id-column is 'key', but the columns are"),
        ("a.json", '[\n"a"\n]', {}, "JSON object on each line"),
        ("a.json", '[{"text": "a"}]', {}, "JSON object on each line"),
        ("a.parquet", "text", {}, "as Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_unusable_files_say_what_to_do(read, name, contents, options, words):
    with pytest.raises(JobError, match=words):
        read(name, contents, **options)


def test_parquet(read, tmp_path):
    import pyarrow.parquet

    table = pyarrow.table({"id": [2**60, 8, None], "other": [1, 2, 3], "text": ["é", None, "c"]})
    pyarrow.parquet.write_table(table, tmp_path / "part-0", row_group_size=2)
    assert read("part-0", None) == [(2**60, "é"), (8, None), (None, None)]
    assert read("part-0", None, id_column="other") == [(1, "é"), (2, None), (3, "c")]


def test_a_folder_of_images(read, tmp_path):
    wanted = ["B.JPG", "a.heic", "caf\udce9.png", "no suffix", "sub/deep/c.WebP"]
    clutter = [".hidden.png", "._B.JPG", ".git/a.png", "__MACOSX/a.png", "Thumbs.db", "sub/notes.txt"]
    for name in wanted + clutter:
        path = tmp_path / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\xff\xd8\xff" if name == "no suffix" else b"x")
    (tmp_path / "photos/sub/loop").symlink_to("..")
    os.mkfifo(tmp_path / "photos/pipe.png")
    assert read("photos", None) == [(name, tmp_path / "photos" / name) for name in wanted]
    with pytest.raises(JobError, match="is a pipe"):
        read("photos/pipe.png", None)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_memory_does_not_grow_with_a_file(tmp_path, name):
    line = '"' + "x" * 4000 + '"\n'
    (tmp_path / name).write_text('"text"\n' + line * 8000)
    tracemalloc.start()
    try:
        assert Source(tmp_path / name, ReadOptions()).count >= 8000
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
