import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.files import check_templates, write_files
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report


@pytest.fixture
def render(tmp_path, run):
    def write(name, text):
        for each in ("in", "out"):
            (tmp_path / each).mkdir(exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
        return list(map(str, write_files(tmp_path / "out", Report(run), [str(tmp_path / "in" / name)])))

    return write


def test_a_template_sees_the_document_and_the_causes(render, tmp_path):
    assert render("chat.md.j2", "{{ summary.fail }} {{ report.run.label }} {{ causes[0].hosts | fold_hosts }}\n") == []
    assert (tmp_path / "out/chat.md").read_text() == "3 Simulated node[3,5-6]\n"


@pytest.mark.parametrize(("name", "tag"), [("a.html", "&lt;img"), ("a.XML", "&lt;img"), ("a.txt", "<img")])
def test_a_nodes_text_is_escaped_by_extension_and_never_evaluated(render, tmp_path, name, tag):
    assert render(f"{name}.j2", "{{ hosts | join(' ') }}") == []
    text = (tmp_path / "out" / name).read_text()
    assert tag in text
    assert "{{ 7 * 7 }}" in text
    assert "\x1b" not in text


def test_a_csv_cell_is_quoted_and_no_formula(render, tmp_path):
    assert render("a.csv.j2", """{{ '="a",b' | csv_cell }},{{ none | csv_cell }}""") == []
    assert (tmp_path / "out/a.csv").read_text() == '"\'=""a"",b",""'


@pytest.mark.parametrize("name", ["report.json", "results.jsonl", "Report.html"])
def test_a_standard_file_is_never_overwritten(render, tmp_path, name):
    assert render(f"{name}.j2", "mine") == []
    assert [path.name for path in (tmp_path / "out").glob("*.*") if path.read_text() == "mine"] == [f"own-{name}"]


@pytest.mark.parametrize(
    ("text", "error"),
    [("{{ run.__class__.__name__ }}", "SecurityError"), ("{{ hosts.clear() }}", "SecurityError"), ("{{ x }}", "'x'")],
)
def test_a_template_that_fails_leaves_no_file(render, tmp_path, text, error):
    (complaint,) = render("bad.txt.j2", text)
    assert error in complaint
    assert not list((tmp_path / "out").glob("*bad*"))
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("content", "why"), [(None, "cannot be read"), (b"\n{% if %}", "error in line 2"), (b"\xff", "not UTF-8")]
)
def test_a_bad_template_is_refused_before_the_run(tmp_path, content, why):
    if content:
        (tmp_path / "a.j2").write_bytes(content)
    with pytest.raises(BadInput, match=why):
        check_templates([str(tmp_path / "a.j2")])
