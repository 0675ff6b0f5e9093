"""Scores ordinal categories, such as Likert responses."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

MIN_STEPS = 3
type Scale = Mapping[str, tuple[int, int]]
"""Maps each label to its step on a five-point scale and its rank within that step."""

_NON_RESPONSE = re.compile(
    r"\(blank\)|n/?a|n\.a|null|other|unknown|missing|refused|refusal|skipped|unsure|no (?:opinion|answer|response)"
    r"|not (?:sure|applicable|answered|stated|rated|asked)|(?:i )?(?:do not|don'?t|can'?t|cannot|prefer not) .*"
    r"|does(?: not|n'?t) apply|[-–?]*"
)
_RANKED = re.compile(r"\(?(-?[0-9]{1,2})(?:$|\s*[-–—=:.)]\s*|\s+\(?)(\D*?)\)?")
_MILD = "slightly|a little|a bit|mildly|somewhat|tend to|rather|fairly|moderately|mostly|quite"
_STRONG = "very|strongly|highly|extremely|completely|totally"
_MIDDLE = "neutral|neither|undecided|indifferent|neither {0} nor {1}|neither {1} nor {0}|neither {0} or {1}"
_OPPOSITES = (
    ("agree", "disagree"),
    ("satisfied", "dissatisfied"),
    ("satisfied", "unsatisfied"),
    ("likely", "unlikely"),
    ("important", "unimportant"),
    ("happy", "unhappy"),
    ("easy", "difficult"),
    ("easy", "hard"),
    ("positive", "negative"),
    ("support", "oppose"),
    ("approve", "disapprove"),
    ("comfortable", "uncomfortable"),
    ("effective", "ineffective"),
    ("helpful", "unhelpful"),
)
_QUALITIES = "satisfied|likely|important|happy|useful|helpful|confident|familiar|interested|concerned|effective|well"
_DEGREES = (
    "not at all {0}|not {0} at all|not {0}",
    "not very {0}|not so {0}|not too {0}|slightly {0}|a little {0}",
    "somewhat {0}|moderately {0}|fairly {0}",
    "{0}|quite {0}|very {0}",
    "extremely {0}|completely {0}",
)
_WORD_SCALES = (
    "never, almost never|very rarely|rarely|seldom, occasionally|sometimes|about half the time,"
    "often|frequently|usually|most of the time|very often|very frequently, almost always|always",
    "never, yearly|annually, quarterly|monthly, weekly, daily",
    "terrible|awful|very poor|very bad, poor|bad|below average, fair|ok|okay|average|neutral|acceptable|satisfactory,"
    "above average|good, very good|great|excellent|outstanding",
    "none|very low, low, medium|med|mid|middle|moderate|normal|average, high, very high|urgent|critical",
    "none, mild, moderate, severe, very severe",
    "very small|extra small, small, medium, large, very large|extra large",
    "much worse, worse|somewhat worse|slightly worse, same|the same|about the same|no change,"
    "slightly better|somewhat better|better, much better",
    "not at all, not very|slightly|a little, somewhat|moderately, quite a bit|a lot|very|very much, extremely",
)


def _build_scale(steps: Sequence[str]) -> Scale:
    return {
        word.strip(): (step, rank) for step, labels in enumerate(steps) for rank, word in enumerate(labels.split("|"))
    }


def _build_bipolar_scale(high: str, low: str) -> Scale:
    """Return a scale from `low` to `high` whose steps are symmetric about zero."""
    scale = dict.fromkeys(_MIDDLE.format(high, low).split("|"), (0, 0))
    for degree, (step, rank) in _build_scale([f"{_MILD}|", _STRONG]).items():
        for sign, word in ((1, high), (-1, low)):
            for phrase in (f"{degree} {word}", f"{word} {degree}"):
                scale[phrase.strip()] = sign * (step + 1), sign * rank
    return scale


def _generate_scales() -> Iterator[Scale]:
    yield from (_build_bipolar_scale(*pair) for pair in _OPPOSITES)
    yield from (_build_scale([step.format(word) for step in _DEGREES]) for word in _QUALITIES.split("|"))
    yield from (_build_scale(steps.split(",")) for steps in _WORD_SCALES)


_SCALES = tuple(_generate_scales())


def compute_scores(names: Sequence[str], declared_order: Sequence[str] = ()) -> tuple[float, ...]:
    """Return the score of each of `names`, with NaN for a non-response, or () if they are not an ordinal scale.

    `declared_order` is the level order that the source declares, if any.
    """
    on_scale = {name: _normalize_label(name) for name in names if not is_non_response(name)}
    if declared_order:
        steps = [name for name in declared_order if name in on_scale or name not in names]
        score_by_name = {name: step for step, name in enumerate(steps, 1) if name in on_scale}
    else:
        score_by_name = _score_by_rank(on_scale) or _score_by_words(on_scale)
    return (
        tuple(float(score_by_name.get(name, math.nan)) for name in names)
        if len({*score_by_name.values()}) >= MIN_STEPS
        else ()
    )


def is_non_response(label: str) -> bool:
    return bool(_NON_RESPONSE.fullmatch(_strip_rank(_normalize_label(label))))


def _normalize_label(label: str) -> str:
    return label.casefold().replace("’", "'").replace("_", " ").rstrip(".")


def _strip_rank(text: str) -> str:
    return match[2] if (match := _RANKED.fullmatch(text)) and match[2] else text


def _score_by_words(levels: Mapping[str, str]) -> dict[str, int]:
    scale = next((scale for scale in _SCALES if all(text in scale for text in levels.values())), None)
    if not scale or not levels:
        return {}
    used = {scale[text] for text in levels.values()}
    if min(scale.values())[0] < 0:
        used |= {(-step, -rank) for step, rank in used}
    unused = set(range(min(used)[0], max(used)[0])) - {step for step, _ in used}
    positions = sorted(used | {(step, 0) for step in unused})
    ranks = {name: positions.index(scale[text]) for name, text in levels.items()}
    return {name: rank - min(ranks.values()) + 1 for name, rank in ranks.items()}


def _score_by_rank(levels: Mapping[str, str]) -> dict[str, int]:
    """Score labels such as `1 - Very poor`. The end labels must belong to a known scale, which excludes `1 - North`."""
    ranked = {name: (int(match[1]), match[2]) for name, text in levels.items() if (match := _RANKED.fullmatch(text))}
    labeled = sorted(pair for pair in ranked.values() if pair[1])
    if (
        len(ranked) < len(levels)
        or len(labeled) < 2
        or not _score_by_words({text: text for _, text in (labeled[0], labeled[-1])})
    ):
        return {}
    return {name: rank for name, (rank, _) in ranked.items()}
