"""The manual: the tutorial's commands as typed, and the links between pages."""

import os
import re
import subprocess
from pathlib import Path

from support.harness import CRASHLINE, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def test_the_tutorial_runs_and_prints_what_it_says(here):
    environment = os.environ | {"PATH": f"{Path(CRASHLINE).parent}:{os.environ['PATH']}"}
    runs = []
    for language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "sh":
            command = ["sh", "-ec", text]
            runs.append(subprocess.run(command, env=environment, capture_output=True, text=True))
        else:
            assert " ".join(text.split()) in " ".join(runs[-1].stdout.split()), runs[-1]
    assert [run.returncode for run in runs] == [0, 1, 0, 0, 1], runs
    assert (here / "log.html").exists() and (here / "crashline-baseline.toml").exists()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_front_page_lists_every_page():
    front = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if page.name not in front] == []
