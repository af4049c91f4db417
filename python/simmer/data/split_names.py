"""Recognizes split names inside the file and directory names that tools and dataset authors use."""

import re
from typing import Literal

SplitName = Literal["train", "validation", "test"]
SPLIT_NAMES: tuple[SplitName, ...] = ("train", "validation", "test")
"""Each is held out more strictly than the one before it."""

_ALIASES: dict[SplitName, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "t10k"),
}
_FILLER = "(?:data)?sets?|data|images?|imgs?|photos?|labels?|annotations?|split|obj|seg|dir|folder"
_SYNONYMS = {"trainval": "train", "eval": "val", "evaluation": "val", "validate": "val", "tests": "test"}


def match_split_name(word: str) -> SplitName | None:
    return next((split for split, aliases in _ALIASES.items() if word.strip().lower() in aliases), None)


def parse_split_name(name: str) -> tuple[SplitName | None, tuple[str, ...]]:
    """Return the last split that `name` mentions, and its other words except fillers such as "set".

    `Train_Data` and `train2017` give ("train", ()), and `test tube` gives ("test", ("tube",)).
    """
    split, other_words = None, []
    for word in re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        word = re.sub(f"(?:{_FILLER})$", "", word)
        if mentioned := match_split_name(_SYNONYMS.get(word, word)):
            split = mentioned
        elif word:
            other_words.append(word)
    return split, tuple(other_words)


def parse_sibling_split_names(names: list[str]) -> dict[str, SplitName]:
    """Return the split of each of the sibling directory `names` that denotes one.

    A name with other words denotes a split only if a sibling has the same words and another split, so
    `cars_train` beside `cars_test` does, and `test tube` beside `train` does not.
    """
    parsed = {name: parse_split_name(name) for name in names}
    splits_by_words: dict[tuple[str, ...], set[SplitName]] = {}
    for split, words in parsed.values():
        if split:
            splits_by_words.setdefault(words, set()).add(split)
    return {
        name: split
        for name, (split, words) in parsed.items()
        if split and (not words or len(splits_by_words[words]) > 1)
    }
