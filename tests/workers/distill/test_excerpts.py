import pytest

from pipeyard.workers.distill import excerpt

TEXT = b"one\r\ntwo \xff\nthree\rstill\n\nFive (a.b)\nsix\nseven\neight\nfive"
DOCUMENT = b'\xef\xbb\xbf{"a/b": [1.50, {"~": "x\\"]"}], "": {}, "k": 1, "k": 2}\n'


def test_the_default_is_every_byte():
    assert excerpt(TEXT) == TEXT


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("1", b"one\r\n"),
        ("2-4", b"two \xff\nthree\rstill\n\n"),
        ("8-", b"eight\nfive"),
        ("9-99", b"five"),
        ("1-", TEXT),
    ],
)
def test_lines(lines, expected):
    assert excerpt(TEXT, lines=lines) == expected


def test_search_prints_like_grep():
    numbered = b"".join(b"n%d\n" % number for number in range(1, 12))
    assert excerpt(numbered, search="N1") == b"1:n1\n2-n2\n3-n3\n--\n8-n8\n9-n9\n10:n10\n11:n11\n"
    assert excerpt(TEXT, search="still") == b"1-one\r\n2-two \xff\n3:three\rstill\n4-\n5-Five (a.b)\n"
    assert excerpt("Ärger\n".encode(), search="äR") == "1:Ärger\n".encode()


def test_search_is_literal():
    assert excerpt(TEXT, search="(a.") == b"3-three\rstill\n4-\n5:Five (a.b)\n6-six\n7-seven\n"
    assert excerpt(TEXT, search="t.o") == b""


@pytest.mark.parametrize(
    ("pointer", "expected"),
    [("", DOCUMENT[3:-1]), ("/a~1b/0", b"1.50"), ("/a~1b/1/~0", b'"x\\"]"'), ("/", b"{}"), ("/k", b"2")],
)
def test_pointer(pointer, expected):
    assert excerpt(DOCUMENT, pointer=pointer) == expected


@pytest.mark.parametrize(
    ("original", "options", "message"),
    [
        (TEXT, {"lines": "a"}, "lines must look like"),
        (TEXT, {"lines": "0-2"}, "numbered from 1"),
        (TEXT, {"lines": "5-2"}, "ends before it starts"),
        (b"a\n", {"lines": "2-"}, "no line 2: the original has 1"),
        (TEXT, {"lines": "1", "search": "a"}, "only one of"),
        (TEXT, {"search": "a\nb"}, "line break"),
        (TEXT, {"pointer": "/a"}, "cannot be read as JSON"),
        (DOCUMENT, {"pointer": "k"}, "not a JSON pointer"),
        (DOCUMENT, {"pointer": "/~2"}, "not a JSON pointer"),
        (DOCUMENT, {"pointer": "/a~1b/01"}, "/a~1b has no '01'"),
        (DOCUMENT, {"pointer": "/a~1b/2"}, "/a~1b has no '2'"),
        (DOCUMENT, {"pointer": "/k/0"}, "/k has no '0'"),
    ],
)
def test_bad_requests(original, options, message):
    with pytest.raises(ValueError, match=message):
        excerpt(original, **options)
