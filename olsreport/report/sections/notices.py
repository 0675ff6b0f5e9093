"""Convert findings to notices: the problem for the report's reader, and the remedy for the user who ran it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from olsreport.findings import Finding
from olsreport.formatting import join_marked_names
from olsreport.markup import FlatText, build_text, slice_text, strip_markup
from olsreport.report.document import Notice
from olsreport.results.analysis import AnalysisResult

MAX_SIMILAR_FINDINGS = 3
_PER_COLUMN_CODES = ("missing-code", "odd-cells", "spelling", "collinear")
_REMEDY_INTRO_PATTERN = re.compile(r"(?:^|(?<=\.) )((?:(?!\. ).)*:)$")


def split_detail(finding: Finding) -> tuple[FlatText, FlatText]:
    """Split `finding.detail` before a final sentence that ends in a colon, and so introduces the remedy."""
    if match := _REMEDY_INTRO_PATTERN.search(strip_markup(finding.detail)):
        return slice_text(finding.detail, 0, match.start()), slice_text(finding.detail, match.start(1))
    return finding.detail, ""


def _merge_similar_findings(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Collapse each group of more than `MAX_SIMILAR_FINDINGS` findings that differ only in their column."""
    groups: defaultdict[tuple[str, FlatText, FlatText], list[Finding]] = defaultdict(list)
    for finding in findings:
        is_per_column = finding.code in _PER_COLUMN_CODES and finding.columns
        groups[finding.code, finding.detail, "" if is_per_column else finding.headline].append(finding)
    for group in groups.values():
        if len(group) > MAX_SIMILAR_FINDINGS:
            others = join_marked_names((finding.columns[0] for finding in group[1:]), 20)
            group = [replace(group[0], headline=build_text(t"{group[0].headline} The same goes for {others}."))]
        yield from group


def build_notices(findings: Sequence[Finding]) -> list[Notice]:
    return [
        Notice(finding.level, finding.headline, split_detail(finding)[0])
        for finding in _merge_similar_findings(findings)
    ]


def build_remedy_notices(result: AnalysisResult, use_local_paths: bool) -> list[Notice]:
    """Return a notice, with the command that applies the remedy, for each finding that has one."""
    notices = [
        Notice(
            finding.level, finding.headline, split_detail(finding)[1], result.build_command(finding, use_local_paths)
        )
        for finding in _merge_similar_findings(result.findings)
        if finding.remedy
    ]
    if not result.target.reason:
        notices.insert(0, Notice("warning", "The column to explain was a guess.", "--target names another."))
    return notices
