import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("steadfit ")]


@pytest.mark.parametrize(
    "page", [PAGES[0], *sorted((ROOT / "docs/walkthroughs").glob("*.md"))], ids=lambda p: p.stem
)
@pytest.mark.slow
def test_a_walkthroughs_commands_run(page, steadfit_command, examples, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    commands = commands_in(page)
    assert commands
    for command in commands:
        status, _, err = steadfit_command(*command)
        assert status == 0, f"{shlex.join(command)}: {err}"


def test_the_page_of_findings_lists_just_those_in_the_source():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    raised = set(re.findall(r'\b(?:note|warning)\(\s*"(\w+)"', source))
    page = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/findings/*.md"))
    listed = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    assert raised - listed == set()
    assert {code for code in listed if f'"{code}"' not in source} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
