import codecs

import pytest
from hypothesis import example, given, strategies

from tuner.errors import InputError
from tuner.support.files import read_text

MARKS = {
    "utf-8": codecs.BOM_UTF8,
    **{f"utf-{bits}-{end}": "\ufeff".encode(f"utf-{bits}-{end}") for bits in (16, 32) for end in ("le", "be")},
}
LINES = strategies.lists(
    strategies.text(strategies.characters(exclude_categories=["Cs"], exclude_characters="\0\r\n\x1a\ufeff"))
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "text"


@pytest.mark.parametrize("legacy", [(), ["latin_1"]])
@pytest.mark.parametrize(("encoding", "mark"), [("utf-8", b""), *MARKS.items()])
@given(lines=LINES, end=strategies.sampled_from(["\n", "\r\n", "\r"]))
@example(lines=["# coding: latin-1", "µ×→\x01\x02\x03"], end="\n")
@example(lines=["+/v8 is UTF-7's mark"], end="\n")
def test_any_text_reads_the_same_in_each_encoding_and_line_ending(path, encoding, mark, legacy, lines, end):
    path.write_bytes(mark + (end.join(lines) + "\x1a").encode(encoding))
    assert read_text(path, legacy) == "\n".join(lines)


@given(raw=strategies.binary().map(lambda raw: b"a\n\xe9 " + raw.translate(None, b"\0\r\x1a")))
def test_what_is_not_unicode_is_latin_1_where_that_is_harmless_and_else_refused(path, raw):
    path.write_bytes(raw)
    assert read_text(path, ["latin_1"]) == raw.decode("latin-1")
    with pytest.raises(InputError, match="line 2 is not valid UTF-8"):
        read_text(path)
