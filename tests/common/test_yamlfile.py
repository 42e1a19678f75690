import pytest

from rankpin.common.errors import RankpinError
from rankpin.common.yamlfile import parse


@pytest.mark.parametrize("trap", ["1:30:00", "off", "08", "0x0", "1e3", "null", "2026-01-01"])
def test_values_stay_text(trap):
    assert parse(f"a: {trap}", "f").mapping()["a"].text() == trap


@pytest.mark.parametrize(("text", "number"), [("08", 8), ("1e3", 1000), ("'4'", 4), ("2.0", 2)])
def test_integers_as_people_type_them(text, number):
    assert parse(text, "f").integer() == number


def test_merge_keys_yield_to_the_mapping_s_own():
    entries = parse("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}", "f").mapping()["b"].mapping()
    assert {key: value.integer() for key, value in entries.items()} == {"p": 1, "q": 3}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 9}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes: 1\nnodse: 2", "f, line 2: unknown key 'nodse' .did you mean 'nodes'"),
        ("nodes: 1\nnodes: 2", "f, line 2: nodes: repeats line 1"),
        ("nodes:\n\t- 1", "line 2: .* not tabs"),
        ("nodes: {UCX_TLS: rc,sm,self}", "line 1: UCX_TLS: .*leaves 'sm' over"),
        ("\nnodes: [1,000]", "line 2: nodes: YAML reads 1,000 as two values"),
        ("nodes: [500, 1,500]", "YAML reads 1,500 as two values"),
        ("nodes: [1,024MB]", "YAML reads 1,024MB as two values"),
        ("", "one YAML document, but has 0"),
        ("\0", "not a YAML text file"),
        ("[" * 40 + "]" * 40, "deeper than the limit"),
        ("[" * 100_000, "deeper than the limit|nesting depth"),
        ("&a [*a]", "expands past"),
        (LAUGHS, "expands past"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_files_name_the_cause(text, message):
    with pytest.raises(RankpinError, match=message):
        parse(text, "f").mapping(["nodes"])


def test_no_break_spaces_from_a_web_page_indent_but_stay_in_text():
    top = parse("names:\n\xa0\xa0-\xa0first:\xa0a\xa0b\n", "pasted")
    (entry,) = top.content["names"].items()
    assert entry.content["first"].text() == "a\xa0b"


def test_only_an_unquoted_null_is_null():
    entries = parse("a:\nb: null\nc: ~\nd: 'null'\ne: ''\n", "test").mapping()
    assert [key for key, value in entries.items() if value.is_null] == ["a", "b", "c"]


def test_an_option_may_be_spelt_as_its_flag_but_only_once():
    assert list(parse("--gpu-local: yes", "test").options(["gpu_local"])) == ["gpu_local"]
    with pytest.raises(RankpinError, match="line 2: gpu_local: repeats line 1"):
        parse("gpu-local: yes\ngpu_local: no", "test").options(["gpu_local"])


@pytest.mark.parametrize(
    "text",
    ["[64,128]", "[100,200]", "[001,002]", "[1, 000]", "{a,b}", "{a: 1, b: }", "{é: {a: 1}, b}"],
)
def test_commas_that_are_meant_as_such_separate(text):
    assert len(parse(text, "test").content) == 2


def test_an_empty_value_knows_the_comment_that_took_its_place():
    entries = parse("a: #fff\nb:\n  - #SBATCH -q x\nc:\n  #SBATCH -p y\nd:\ne: 1", "test").mapping()
    comments = [value.items()[0].comment for value in entries.values()]
    assert comments == ["#fff", "#SBATCH -q x", "#SBATCH -p y", "", ""]
