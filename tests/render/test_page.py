"""The HTML page, in headless Chromium."""

from pathlib import Path

from crashline.render.formats import write_formats
from crashline.replaying.keeping import set_repro
from crashline.result.profiles import Profile, Usage
from crashline.result.report import (
    Behaviour,
    Check,
    Event,
    Finding,
    Frame,
    ModelResult,
    ModelStep,
    Report,
    Step,
    Timeline,
)
from support.harness import crashline, line_of, recorded, replayed

RACE = r"""---- MODULE Race ----
VARIABLE pc
Init == pc = [p \in {"left", "right"} |-> "out"]
Enter(p) == pc[p] = "out" /\ pc' = [pc EXCEPT ![p] = "in"]
Next == \E p \in DOMAIN pc : Enter(p)
Alone == \E p \in DOMAIN pc : pc[p] = "out"
====
"""


def page_of(report, name="test"):
    write_formats([(name, report)], {"html": Path("r.html")})
    return "r.html"


def middle(element):
    box = element.bounding_box()
    return round(box["x"] + box["width"] / 2)


def test_a_finding_is_drawn_and_a_thousand_can_be_searched(here, build, visit):
    protocols = build("protocols", "-lpmem")
    trace = recorded(protocols, "undo")
    report = replayed(trace, f"echo torn log; {protocols} check_undo")
    set_repro(report.findings, trace)
    (first,) = report.findings
    report.findings += [
        first.model_copy(update={"summary": f"Copy-{n}.", "kind": f"kind-{n % 10}"})
        for n in range(2, 1001)
    ]
    trace.unlink()
    page = visit(page_of(report))

    card = page.locator("#r1-error-1")
    lost, survived = (card.locator(f".timeline .{fate}") for fate in ("lost", "survived"))
    lanes = [middle(card.get_by_text(f"cache line {line}")) for line in ("0x0", "0x40")]
    assert abs(middle(lost) - lanes[0]) <= 1 and abs(middle(survived) - lanes[1]) <= 1
    rows = [lost, survived, card.locator("tr.crash"), card.locator("tr.late")]
    heights = [row.bounding_box()["y"] for row in rows]
    assert heights == sorted(heights) and "sfence" in rows[-1].inner_text()
    assert line_of("protocols", "no longer busy") in card.locator(".timeline").inner_text()
    assert "no longer busy" in card.locator(".lost .guilty").inner_text()
    assert card.locator(".output").inner_text() == "torn log"
    assert card.locator(".repro").inner_text() == first.repro
    assert "Exhaustive" in page.inner_text(".covered")
    assert "during recovery" in page.inner_text(".uncovered")

    shown = page.locator(".finding:not([hidden])")
    assert shown.count() == 1000
    page.select_option("#kind", "kind-7")
    assert (shown.count(), page.inner_text("#shown")) == (100, "100 of 1000")
    page.fill("#words", "WIPE copy-987.")
    assert not shown.locator(".timeline").is_visible()
    shown.locator(".summary").click()
    assert shown.locator(".timeline").is_visible()


def test_a_counterexample_has_a_lane_for_each_process(here, visit):
    Path("Race.tla").write_text(RACE)
    Path("Race.cfg").write_text("INIT Init NEXT Next INVARIANT Alone")
    assert crashline("model", "Race.tla", "--html", "r.html").status == 1
    page = visit("r.html")
    assert page.locator(".behaviour th").all_inner_texts() == ["step", "left", "right"]
    for column, process in ((2, "left"), (3, "right")):
        lane = "".join(page.locator(f".lane:nth-child({column})").all_inner_texts())
        assert lane.split("\n")[-1] == f'pc.{process}: "out" -> "in"'
    assert page.inner_text(".guilty").startswith("Alone ==")


def test_two_profiles_are_charted_side_by_side(here, visit):
    futex = "futex(0x1, FUTEX_WAIT, 0, NULL) = 0 <0.003000>\n"
    Path("native").write_text('unlink("a") = 0 <0.000010>\n' * 3 + futex)
    Path("volume").write_text(futex)
    assert (
        crashline("profile", "--from", "native", "--beside", "volume", "--html", "r.html").status
        == 0
    )
    page = visit("r.html")
    assert [row.split() for row in page.locator(".comparison tbody tr").all_inner_texts()] == [
        ["unlink", "metadata", "3", "0", "vanished"],
        ["futex", "synchronization", "1", "1", "remains"],
    ]
    metadata = page.locator(".classes .metadata").first
    assert metadata.locator(".bar small").all_inner_texts() == ["75.0%", "1.0%", "33.3%"]
    assert metadata.locator("i").first.get_attribute("title") == "under 16 us: 3 calls"


def every_field(text, file):
    frame = Frame(function=text, object=text, file=str(file), line=1)
    events = [Event(index=0, kind="marker", name=text, thread=1, frame=frame)]
    behaviour = Behaviour(steps=[ModelStep(action=text, actor=text, changes=[text])], ending=[text])
    plain = ("id", "fingerprint", "kind", "summary", "outcome", "output", "diff", "repro")
    finding = Finding(
        **dict.fromkeys((*plain, "reason", "workload"), text),
        sources=[text],
        steps=[Step(role="lost", text=text, stack=[frame, frame])],
        timeline=Timeline(lines=[0], events=events, crash=1),
        counterexample=behaviour,
    )
    model = ModelResult(
        name=text, expected="holds", outcome="holds", distinct_states=1, counterexample=behaviour
    )
    lists = {name: [finding] for name in ("findings", "advice", "suppressed")}
    lists |= {"warnings": [text], "bounded_workloads": [text], "models": [model]}
    inner = Report(verdict="fail", seconds=0, trace=text, coverage={text: 1}, **lists)
    check = Check(name=text, kind=text, expected=text, passed=False, problems=[text], report=inner)
    usage = Usage(name=text, part_of=text, calls=1, seconds=1, awake_seconds=1, histogram=[1])
    usages = {"total": usage, "classes": [usage], "calls": [usage]}
    profile = Profile(name=text, command=[text], sleep_threshold=0, **usages)
    return inner.model_copy(update={"checks": [check], "profiles": [profile, profile]})


def test_text_stays_text(here, visit):
    markup = "\"'></pre></title></script><img src=x onerror=alert(1)><!-- &lt; {{ 7*7 }}"
    shapes = []
    for name, text in (("a", "plain"), ('<b>"', markup + "\x00\x1b\u202e\udcff")):
        source = here / f"{name}.c"
        source.write_text(text, errors="surrogateescape")
        page = visit(page_of(every_field(text, source), text))
        shapes.append(
            page.eval_on_selector_all(
                "*", "all => all.map(e => [e.tagName, e.getAttributeNames()])"
            )
        )
    assert shapes[0] == shapes[1]
    for selector in (".name", ".summary", ".output", ".repro", ".problems li", ".action pre"):
        assert page.text_content(selector) == markup + r"\x00\x1b\u202e\udcff"
    assert page.text_content(".guilty").startswith(markup)


def test_only_source_files_are_quoted(here):
    for name in ("notes.txt", "code.c"):
        Path(name).write_text("the contents")
    Path("link.c").symlink_to("notes.txt")
    quoted = {
        name: "the contents" in Path(page_of(every_field("x", here / name))).read_text()
        for name in ("code.c", "notes.txt", "link.c", "missing.c")
    }
    assert quoted == {"code.c": True, "notes.txt": False, "link.c": False, "missing.c": False}
