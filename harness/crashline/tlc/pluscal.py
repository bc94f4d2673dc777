"""Translates PlusCal afresh. TLC reads only the translation, however old it is."""

import re

from crashline.tlc.source import read_source
from crashline.tlc.workspace import Run, Workspace
from crashline.util.errors import CrashlineError

_PARSED = re.compile(r"^Parsing file (\w+\.tla)\b", re.MULTILINE)
_ALGORITHM = re.compile(r"--(?:algorithm|fair\s+algorithm)\b")
_BEGIN = re.compile(r"BEGIN +TRANSLATION.*")
_END = re.compile(r"END +TRANSLATION")
_ERROR = re.compile(r"Unrecoverable error:(.*)", re.DOTALL)


def _translation(text: str) -> list[str] | None:
    """Its words, if the module has an algorithm and a translation."""
    begin = _BEGIN.search(text)
    end = begin and _END.search(text, begin.end())
    if begin and end and _ALGORITHM.search(text):
        return text[begin.end() : end.start()].split()
    return None


def translate_again(workspace: Workspace, run: Run) -> list[str]:
    """Rewrites the copies of the modules that `run` read. Returns the files that have changed."""
    changed = []
    for name in dict.fromkeys(_PARSED.findall(run.printed)):
        path = workspace.folder / name
        old = _translation(read_source(path)) if path.exists() else None
        if old is None:
            continue
        status, output = workspace.java("pcal.trans", "-nocfg", "-label", name)
        error = _ERROR.search(output.decode(errors="replace"))
        if status or error:
            said = " ".join(error[1].split())[:300] if error else f"status {status}"
            raise CrashlineError(
                f"the PlusCal algorithm in {name} does not translate, so the translation there "
                f"may be out of date. Correct the algorithm and translate it again:\n  {said}"
            )
        if _translation(read_source(path)) != old:
            changed.append(name)
    return changed
