"""Reads acceptance.html as its reader would: the text of a section, or the rows of its tables."""

import html
import re

from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.declarations import parse_thresholds
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._judge.fleet import rejudge
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.acceptance.render import render_acceptance
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._report.report import Report
from ansible_collections.fleetcheck.gpu.plugins.plugin_utils._settings.policy import parse_waivers


def _text(markup):
    spaced = re.sub(r"<(small|br|p|li|td|th|div)\b", r" <\1", markup)
    without_tags = re.sub(r"<[^>]*>", "", spaced)
    return " ".join(html.unescape(without_tags).split())


class Acceptance:
    def __init__(self, markup):
        self.markup = markup
        self.headline = _text(re.search(r"<h1>(.*?)</h1>", markup)[1])

    @classmethod
    def in_folder(cls, folder):
        return cls((folder / "acceptance.html").read_text(encoding="utf-8"))

    def _element(self, name):
        found = re.search(rf'<(\w+) id="{name}".*?</\1>', self.markup, re.DOTALL)
        return found[0] if found else ""

    def text(self, name):
        return _text(self._element(name))

    def rows(self, name):
        body = re.sub(r"<thead>.*?</thead>", "", self._element(name))
        rows = re.findall(r"<tr[^>]*>(.*?)(?=<tr|</table>)", body, re.DOTALL)
        return [[_text(cell) for cell in re.split(r"<t[dh][^>]*>", row)[1:]] for row in rows]

    @property
    def accepts(self):
        """Whether the page accepts the delivery. Raises if its headline, page footer and signatures disagree."""
        signs = {
            "fit for acceptance" in self.headline,
            "Not accepted" not in self.headline,
            "NOT ACCEPTED" not in self.markup,
            "the buyer accepts" in self.text("signatures"),
            "This is not an acceptance" not in self.text("signatures"),
        }
        (accepts,) = signs
        return accepts


def judged(run, names=None, by_model=None, waivers=(), **thresholds):
    by_model = {model: parse_thresholds(own) for model, own in (by_model or {}).items()}
    policy = {"thresholds": parse_thresholds(thresholds), "model_thresholds": by_model}
    for name in names or run.hosts:
        rejudge(run.hosts[name], policy | {"waivers": parse_waivers({"waivers": list(waivers)})})
    return run


def record_of(run):
    return Acceptance("".join(render_acceptance(Report(run))))
