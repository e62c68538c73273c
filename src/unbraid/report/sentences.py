"""Findings in words. A latent's sign is a convention, so these say what contexts do to features."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from unbraid.base.findings import Findings
from unbraid.base.plaintext import shortened, some_names

NAMED_FEATURES = 4
NAMED_CONTEXTS = 5


def title(findings: Findings, name: str) -> str:
    """A node's or a hidden variable's name, with what tells it from a feature or a context."""
    return f"{name} {findings.suffix}".rstrip()


def edge_name(cause: str, effect: str) -> str:
    return f"{cause} → {effect}"


def about_hidden(findings: Findings, name: str) -> str:
    """What the contexts of a hidden variable do to its top features."""
    top = findings.notable_features(name, NAMED_FEATURES)
    labels = findings.hits[name] if findings.joins_hidden else []
    if not (push := findings.push(name) if labels else 0):
        hit = f"It is hit by {some_names(labels, NAMED_CONTEXTS)}. " if labels else ""
        if findings.joins_hidden and not labels:
            hit = findings.vocabulary.say("No context hits it. ")
        return f"{hit}A rise in it {_moves(top)}."
    against = [label for label in labels if findings.pushes.get((label, name)) == -push]
    alike = [label for label in labels if label not in against]
    sentence = f"{_subject(findings, alike)} {_moves(push * top)}."
    return f"{sentence} {_subject(findings, against)} does the opposite." if against else sentence


def about_edge(findings: Findings, edge: Mapping[Any, Any]) -> str:
    """What a row of `findings.edges` means for the features."""
    cause, effect, weight = edge["cause"], edge["effect"], edge["weight"]
    push, sign = findings.push(cause), 1 if weight > 0 else -1
    if not findings.joins_hidden:
        claim = about_total(findings, cause, effect, weight, "directly ")
    elif findings.ancestry:
        names = some_names(list(findings.notable_features(effect, NAMED_FEATURES).index))
        claim = f"What hits the {title(findings, cause)} reaches {names}, perhaps through others."
    else:
        top = findings.notable_features(effect, NAMED_FEATURES)
        subject = f"A rise in the {title(findings, cause)}"
        if push:
            subject = _subject(findings, findings.hits[cause][:1])
        through = f"through the {title(findings, effect)}"
        claim = f"{subject}, {through}, {_moves((push or 1) * sign * top)}."
        if alike := push * sign * findings.push(effect):
            own = _lowered(_subject(findings, findings.hits[effect][:1]))
            claim += f" That is {'' if alike > 0 else 'the opposite of '}what {own} does."
    if not findings.ancestry and weight * edge["total"] < 0:
        claim += " Other paths outweigh this one, so in total the change is the other way."
    return claim if edge["identified"] else f"If it is real: {_lowered(claim)}"


def reason(findings: Findings, edge: Mapping[Any, Any]) -> str:
    """Why an edge is a finding or a lead, with each latent in it called one."""
    said = findings.vocabulary.say(edge["reason"])
    # A name in small letters alone cannot be told from a word of the sentence.
    names = [
        k
        for k in findings.nodes
        if findings.joins_hidden and k in said and not (k.isalpha() and k.islower())
    ]
    if not names:
        return said
    anywhere = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    named = re.sub(rf"(?<!\w)({anywhere})(?!\w)", lambda k: f"the {title(findings, k[0])}", said)
    return named[0].upper() + named[1:]


def about_total(findings: Findings, cause: str, effect: str, weight: float, how: str = "") -> str:
    """What one feature does to another, in the direction in which it was really pushed."""
    push = findings.push(cause) or 1
    verb = "raises" if push * weight > 0 else "lowers"
    return f"{'Lowering' if push < 0 else 'Raising'} {cause} {how}{verb} {effect}."


def _subject(findings: Findings, labels: Sequence[str]) -> str:
    shown = [shortened(label) for label in labels[:NAMED_CONTEXTS]]
    if len(labels) > NAMED_CONTEXTS:
        shown[-1] = f"any of {len(labels) - NAMED_CONTEXTS + 1:,} more"
    names = " or ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
    return f"{'Perturbing' if findings.vocabulary.words else 'Applying'} {names}"


def _moves(changes: pd.Series) -> str:
    """The direction of the top feature comes first."""
    clauses = {
        "raises": list(changes.index[changes > 0]),
        "lowers": list(changes.index[changes < 0]),
    }
    verbs = ("raises", "lowers") if len(changes) and changes.iloc[0] > 0 else ("lowers", "raises")
    said = [f"{verb} {some_names(clauses[verb])}" for verb in verbs if clauses[verb]]
    return ", and ".join(said) or "moves nothing that was measured"


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
