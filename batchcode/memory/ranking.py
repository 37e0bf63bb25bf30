"""Ranks texts against a query by BM25 over words and TF-IDF over character n-grams, and fuses the two."""

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import mul
from typing import NamedTuple

_STOP_TEXT = """
    a about above after again all also am an and any anything are aren as at be because been before being below
    between both but by can could d did didn do does doesn doing don down during each few for from further had has
    have having he her here him his how i if in into is isn it its just ll m many may me might more most much must
    my no nor not now of off on once one only or other our out over own re s same shall she should so some something
    such t than that the their them then there these they this those through to too under until up us ve very was
    wasn we were what when where which while who whom whose why will with would yes you your
    answer briefly describe earlier explain find get give hello help know let make need ok please recall remember
    reply say show tell thank thanks use want write
    das dem den der ein eine für ich ist mit nicht sie und von wie zu
    ce dans de des du en est et il je la le les pas pour que quel quelle qui un une
    como con cual cuál del el es las los para por qué se una y
    в и как на не что это с по я
"""
_STOP_WORDS = frozenset(_STOP_TEXT.split())
# Scripts with no spaces between words, or with particles joined on: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0eff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
_MARKS = "\u0300-\u036f\u0900-\u0963"  # parts of words that \w leaves out
_PARTICLES = (
    "为什么|什么|什麼|怎么样|怎么|怎麼|如何|多少|哪里|哪个|这个|那个|一个|一下|我们|可以|告诉|请问|关于"
    "|について|ください|ですか|ますか|でした|です|ます|どこ|これ|それ|教えて|무엇|입니까|입니다|인가요"
    "|[的了是吗嗎呢吧和在我你他她它这這那请請有何はがをにのでともかへ]"
)
_GRAM = 3
_K1, _B, _FUSION = 1.2, 0.75, 60
# Weights are taken as if there were this many more texts that share nothing, so that the words of a
# scope's only note are not worthless for being in all of it.
_UNSEEN_TEXTS = 30
_WORD_FLOOR, _GRAM_FLOOR, _MEANING_FLOOR = 0.25, 0.35, 0.3
_LONE_WORD = 0.7  # among many texts, one word of three is often shared by chance


class Features(NamedTuple):
    """Counts the words and n-grams of one text."""

    words: Mapping[str, int]
    grams: Mapping[str, int]  # each starts with #, so that none equals a word

    @property
    def length(self) -> int:
        return sum(self.words.values())


class Corpus(NamedTuple):
    """Holds what ranking needs to know of all the texts."""

    texts: int
    words: int
    holding: Mapping[str, int]  # for each feature of the query, the texts that have it

    def weight(self, feature: str) -> float:
        return self.rarity(self.holding.get(feature, 0))

    def rarity(self, holders: int) -> float:
        return math.log((self.texts + _UNSEEN_TEXTS + 1) / (min(holders, self.texts) + 1))


def _stem(word: str) -> str:
    for ending in ("ies", "ing", "ed", "es", "s", "e", "y"):
        if word.endswith(ending) and len(word) - len(ending) >= 3 and not word.endswith("ss"):
            return word.removesuffix(ending)
    return word


@functools.lru_cache(maxsize=1 << 15)
def _of_word(word: str) -> tuple[str, list[str]]:
    padded = f" {word} "
    starts = range(len(padded) - _GRAM + 1) if word.isalpha() else ()  # 4711 is nothing like 4712
    return _stem(word), [f"#{padded[at : at + _GRAM]}" for at in starts] or [f"#{padded}"]


def _pieces(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each word with its n-grams. In a script without spaces, every two characters are a word."""
    text = unicodedata.normalize("NFKC", text).casefold()
    if not text.isascii() and max(text) >= "\u0e00" and re.search("[^\0-\u0dff\u2000-\u2bff]", text):
        text = re.sub(_PARTICLES, " ", text)
        parts = re.split(f"([{_UNSPACED}]+)", text)
        for run in parts[1::2]:
            for at in range(max(1, len(run) - 1)):
                yield run[at : at + 2], [f"#{run[at : at + 2]}", f"#{run[at]}"]
        text = " ".join(parts[::2])
    words = re.findall(rf"[\w{_MARKS}]+", text.replace("_", " "))
    yield from (_of_word(word) for word in words if word not in _STOP_WORDS)


def features_of(text: str) -> Features:
    pieces = list(_pieces(text))
    words = Counter([word for word, _ in pieces])
    return Features(words, Counter([gram for _, grams in pieces for gram in grams]))


def bm25(query: Features, text: Features, corpus: Corpus) -> float:
    damping = _K1 * (1 - _B + _B * text.length * corpus.texts / max(1, corpus.words))
    shared = ((word, text.words[word]) for word in query.words if word in text.words)
    return sum(corpus.weight(word) * count * (_K1 + 1) / (count + damping) for word, count in shared)


def _tf_idf_cosines(query: Features, texts: Sequence[Features], corpus: Corpus) -> list[float]:
    """Returns lnc.ltc cosines: only the query carries the IDF, so a text's norm needs no look-ups."""
    weights = {gram: (1 + math.log(count)) * corpus.weight(gram) for gram, count in query.grams.items()}
    norm, cosines = math.hypot(*weights.values()), []
    for _, grams in texts:
        dot = sum(weights[gram] * (1 + math.log(grams[gram])) for gram in weights if gram in grams)
        squares = sum(times * (1 + math.log(count)) ** 2 for count, times in Counter(grams.values()).items())
        cosines.append(dot and dot / (norm * math.sqrt(squares)))
    return cosines


def _overlap(weights: Mapping[str, float], text: Features, corpus: Corpus) -> float:
    """Returns the share of the query's weight that the text has, or more if the text is much shorter."""
    shared = [weight for word, weight in weights.items() if word in text.words]
    if not shared:
        return 0.0
    asked, found = sum(weights.values()), sum(shared)
    held = found + (len(text.words) - len(shared)) * corpus.rarity(1)
    return found / min(asked, math.sqrt(asked * held)) if len(shared) > 1 else _LONE_WORD * found / asked


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    dot: float = sum(map(mul, one, other))
    return dot and dot / (math.hypot(*one) * math.hypot(*other))


def closeness(similarity: float, baseline: float) -> float:
    """Rescales a cosine to run from 0 at `baseline`, which a model gives unrelated texts, to 1."""
    return (similarity - baseline) / max(1 - baseline, 0.01)


def fuse(*scorings: Sequence[float]) -> list[float]:
    """Fuses rankings by reciprocal rank. Equal scores share a rank, and a score of 0 or less has none."""
    fused = [0.0] * len(scorings[0])
    for scores in scorings:
        order = sorted(set(scores), reverse=True)
        for at, score in enumerate(scores):
            fused[at] += 1 / (_FUSION + 1 + order.index(score)) if score > 0 else 0
    return fused


def rank(
    query: Features, texts: Sequence[Features], corpus: Corpus, meanings: Sequence[float] | None = None
) -> list[tuple[int, float]]:
    """Returns the positions and scores of the relevant texts, best first; ties go by BM25, then by position.

    `meanings` is each text's `closeness`, and replaces TF-IDF.
    """
    second = _tf_idf_cosines(query, texts, corpus) if meanings is None else meanings
    floor = _GRAM_FLOOR if meanings is None else _MEANING_FLOOR
    weights = {word: corpus.weight(word) for word in query.words}
    relevant = [
        at
        for at, text in enumerate(texts)
        if second[at] >= floor or _overlap(weights, text, corpus) >= _WORD_FLOOR
    ]
    first = {at: bm25(query, texts[at], corpus) for at in relevant}
    scores = fuse(list(first.values()), [second[at] for at in relevant])
    return sorted(zip(relevant, scores, strict=True), key=lambda pair: (-pair[1], -first[pair[0]]))
