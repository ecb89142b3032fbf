"""Ranks the catalogue's operations against keywords or a natural-language query.

A term scores once for an operation, with the weight of the best field that contains it (site, operation name
or description) times its inverse document frequency. Shorter IDs break ties, so `create_issue` ranks above
`create_issue_link`.

A long term is stemmed and matches as a prefix; a short one matches only a whole word. Chinese and Japanese
text has no spaces, and matches by bigrams.
"""

import functools
import math
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from hostactors.contract.plugins.catalogue import Catalogue, Operation, Plugin

#: The weight of each field. The site's is highest, because an operation of another site is irrelevant.
_SITE_WEIGHT, _NAME_WEIGHT, _SITE_DESCRIPTION_WEIGHT, _DESCRIPTION_WEIGHT = 5.0, 3.0, 2.0, 1.0
#: Matches below this fraction of the best score are discarded.
_RELATIVE_SCORE_MIN = 0.6
_TERMS_MAX = 12
_STEM_LETTERS_MIN = 4

_CJK_RANGES = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_CJK_RANGES}]+|[^\W_{_CJK_RANGES}]+")
_SUFFIX = re.compile(r"(ies|ing|ed|es|[esy])$")
_URL = re.compile(r"https?://([^/\s]*)\S*")
_STOP_WORD = re.compile(
    "a|an|and|are|at|by|can|com|do|for|from|how|i|in|is|it|my|of|on|or|org|the|this|to|what|with|www"
)


class Match(Struct, frozen=True):
    score: float
    operation: Operation


class _Term(Struct, frozen=True):
    """One query term, as the substrings to find in the output of `_normalize_text`."""

    word: str
    prefix: str


class _IndexedOperation(Struct, frozen=True):
    operation: Operation
    id_word_count: int
    id: str
    names: str
    descriptions: str


class _IndexedPlugin(Struct, frozen=True):
    id: str
    names: str
    descriptions: str
    entries: list[_IndexedOperation]


def rank_operations(catalogue: Catalogue, query: str) -> list[Match]:
    """Return the operations that match any term of `query`, in descending order of score."""
    sites = _build_index(catalogue)
    # A full ID such as bb.github selects only that plugin. An ID without a dot may be an ordinary word.
    ids = {word for word in query.casefold().split() if "." in word}
    sites = [site for site in sites if site.id in ids] or sites
    operation_count = sum(len(site.entries) for site in sites)
    terms = _parse_query(query)
    scores: dict[Operation, float] = {}
    for term in terms:
        weights = list(_list_term_weights(sites, term))
        inverse_frequency = math.log(1 + operation_count / max(len(weights), 1))
        for operation, weight in weights:
            scores[operation] = scores.get(operation, 0) + weight * inverse_frequency
    return [
        Match(scores[operation], operation)
        for operation in sorted(scores, key=scores.__getitem__, reverse=True)
    ]


def select_best_matches(ranking: Iterable[Match]) -> list[Operation]:
    """Return the operations in `ranking` that score at least `_RELATIVE_SCORE_MIN` of the first."""
    best_matches: list[Match] = []
    for match in ranking:
        if best_matches and match.score < _RELATIVE_SCORE_MIN * best_matches[0].score:
            break
        best_matches.append(match)
    return [match.operation for match in best_matches]


def _list_term_weights(sites: Iterable[_IndexedPlugin], term: _Term) -> Iterator[tuple[Operation, float]]:
    prefix = term.prefix
    for site in sites:
        if term.word in site.names:
            yield from ((entry.operation, _SITE_WEIGHT) for entry in site.entries)
            continue
        base_weight = _SITE_DESCRIPTION_WEIGHT * (prefix in site.names or prefix in site.descriptions)
        for entry in site.entries:
            if prefix in entry.id:
                yield entry.operation, _NAME_WEIGHT + 1 / entry.id_word_count
            elif prefix in entry.names:
                yield entry.operation, _NAME_WEIGHT
            elif weight := base_weight + _DESCRIPTION_WEIGHT * (prefix in entry.descriptions):
                yield entry.operation, weight


def _parse_query(query: str) -> list[_Term]:
    words = _WORD.findall(_URL.sub(r"\1", query.casefold()))
    terms = []
    for word in [word for word in words if not _STOP_WORD.fullmatch(word)] or words:
        if re.match(f"[{_CJK_RANGES}]", word):
            bigrams = (word[index : index + 2] for index in range(max(len(word) - 1, 1)))
            terms += [_Term(bigram, bigram) for bigram in bigrams]
        elif len(word) < _STEM_LETTERS_MIN:
            terms.append(_Term(f" {word} ", f" {word} "))
        else:
            stem = _SUFFIX.sub("", word)
            terms.append(_Term(f" {word} ", f" {stem if len(stem) >= _STEM_LETTERS_MIN else word}"))
    return list(dict.fromkeys(terms))[:_TERMS_MAX]


@functools.lru_cache(maxsize=1)
def _build_index(catalogue: Catalogue) -> list[_IndexedPlugin]:
    return [_index_plugin(plugin) for plugin in catalogue.plugins.values()]


def _index_plugin(plugin: Plugin) -> _IndexedPlugin:
    manifest, locales = plugin.manifest, plugin.manifest.locales.values()
    return _IndexedPlugin(
        id=plugin.id.casefold(),
        names=_normalize_text(
            plugin.id, manifest.name, *plugin.domains, *(locale.name for locale in locales)
        ),
        descriptions=_normalize_text(manifest.description, *(locale.description for locale in locales)),
        entries=[_index_operation(operation) for operation in plugin.operations.values()],
    )


def _index_operation(operation: Operation) -> _IndexedOperation:
    definition, locales = operation.definition, operation.definition.locales.values()
    normalized_id = _normalize_text(operation.id)
    return _IndexedOperation(
        operation,
        id_word_count=len(normalized_id.split()),
        id=normalized_id,
        names=_normalize_text(definition.name, definition.category, *(locale.name for locale in locales)),
        descriptions=_normalize_text(definition.description, *(locale.description for locale in locales)),
    )


def _normalize_text(*texts: str) -> str:
    """Return the case-folded words of `texts`, each surrounded by spaces."""
    return f" {' '.join(_WORD.findall(' '.join(texts).casefold()))} "
