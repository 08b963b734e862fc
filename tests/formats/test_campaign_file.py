import pytest

from tuner import InputError
from tuner.api import load_campaign
from tuner.formats.campaign_file import BUNDLED

CLEAN = """name = "décodeur"

[budget]
trials = 5
time = "10m"

[[problem]]
op = "winograd_input"
height = 9
width = 9
channels = 4
filter = [3, 3]
tile = [4, 4]
layout = "nhwc"
dtype = "float32"
sweep.batch = [1, 8]
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "c.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        campaign = load_campaign(tmp_path / "c.toml")
        return campaign.name, campaign.settings, [problem.as_dict() for problem in campaign.problems]

    return read


def test_a_clean_file(read):
    name, settings, problems = read(CLEAN)
    assert (name, settings.trials, settings.time, settings.cache) == ("décodeur", 5, 600, "warm")
    assert [(p["batch"], p["pad"], p["filter"]) for p in problems] == [(batch, [0] * 4, [3, 3]) for batch in (1, 8)]


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("nhwc", "NHWC").replace("float32", "fp32").replace("[3, 3]", '"3x3"'),
        CLEAN.replace("[3, 3]", '"3 × 3"').replace("[4, 4]", "4").replace("= 9", '= "9"').replace("= 5", "= 5.0"),
        CLEAN.replace("[[problem]]", "[problem]").replace("winograd_input", "Winograd_Input"),
        CLEAN.replace("[1, 8]", "[1, 8, 1]").replace("10m", "10 min"),
    ],
    ids=range(7),
)
def test_files_as_people_save_and_type_them(read, variant):
    assert read(variant) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("height", "heigth", "problem 1 .*unknown field 'heigth'; did you mean 'height'"),
        ("trials", "trails", "unknown key 'trails'; did you mean 'trials'"),
        ("[[problem]]", "[[problems]]", "did you mean 'problem'"),
        ("[budget]\n", "", r"trials: this key belongs under \[budget\]"),
        ("winograd_input", "winograd_inptu", "op: .*did you mean 'winograd_input'"),
        ("width = 9\n", "", "the field 'width' is missing"),
        ("width = 9", "width = 2", "filter: .* is larger than the padded input .*use a smaller filter"),
        ("width = 9", "width = 0", "width: 0 is out of range"),
        ("width = 9", "width = true", "width: True is not a whole number"),
        ("width = 9", "width = 9.5", "width: 9.5 is not a whole number"),
        ("width = 9", "width = 2_000_000_000", "the buffer x .* too large.*reduce batch"),
        ("[4, 4]", "[8, 8]", "tile: F.8,3. needs 10 points"),
        ("[3, 3]", "[3, 3, 3]", "filter: cannot read"),
        ("nhwc", "hwcn", "layout: must be 'nhwc' or 'nchw'"),
        ('"nhwc"', "nhwc", "(?s)line 14.*with text in quotes"),
        ('"nhwc"', "“nhwc”", "(?s)line 14.*curly quotes"),
        ("10m", "soon", "time: 'soon' is not a positive duration"),
        ("[1, 8]", "8", "sweep.batch: give a list"),
        ("[1, 8]", "[1, -8]", "at batch=-8: batch: -8 is out of range"),
        ("[1, 8]", f"{[*range(1, 99)]}\nsweep.width = {[*range(9, 99)]}", "8,820 problems, past the limit of 1,000"),
        ("width = 9", "width = 9\nmax_error = -1", "max_error: cannot use -1"),
    ],
    ids=range(21),
)
def test_mistakes_name_the_file_the_field_and_the_fix(read, old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        read(CLEAN.replace(old, new))
    assert "c.toml: " in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(CLEAN.encode("latin-1"), "line 1 is not valid UTF-8"), (b"", "list at least one"), (b"#" * (5 << 20), "limit")],
    ids=range(3),
)
def test_unreadable_files_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_bundled_campaigns_load_by_name():
    loaded = {path.stem: load_campaign(path.stem) for path in BUNDLED.glob("*.toml")}
    assert {problem.operation.name for problem in loaded["demo"].problems} >= {
        "winograd_input",
        "conv_transpose2d",
        "col2im",
    }
    with pytest.raises(InputError, match="did you mean 'demo'"):
        load_campaign("dmeo")
