"""The split and the possible classes of each folder of a set. docs/data.md states the rule."""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from continual_tf.data.names import SPLIT_WORDS, TEST, TRAIN, VALIDATION, is_plain, split_named, words
from continual_tf.data.reader import Parts
from continual_tf.errors import UserError, listed


@dataclass
class Place:
    split: int | None  # None outside any split's folder.
    levels: list[str]  # The folders that may be its class, outermost first.


def places_of(folders: Sequence[Parts], where: str) -> tuple[list[Place], str]:
    """The place of each folder, and the innermost folder that holds every image: a wrapper, or a single class."""
    children: dict[Parts, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate([*folder, ""]):
            children[folder[:depth]].add(name)

    @functools.cache
    def splits_in(parent: Parts) -> dict[str, tuple[int, str]]:
        return _splits_among(children[parent], "/".join([where, *parent]))

    places = []
    for folder in folders:
        place = Place(None, [])
        for depth, name in enumerate(folder):
            if place.split is None and name in splits_in(folder[:depth]):
                place.split, domain = splits_in(folder[:depth])[name]
                place.levels += [domain] * bool(domain)
            elif folder[depth - 1 : depth] != (name,) or _is_class_like_its_parent(children[folder[:depth]]):
                place.levels.append(name)
        places.append(place)
    return places, _remove_wrappers(places)


def _is_class_like_its_parent(siblings: set[str]) -> bool:
    """train/train is a doubled folder, unless train/bus lies beside it."""
    return len(siblings - {""}) > 1


def _splits_among(siblings: set[str], where: str) -> dict[str, tuple[int, str]]:
    """If `siblings` are splits: each one's split, and its class if the name has one, as trainA does beside trainB.

    The sibling "" stands for images that lie beside the folders.
    """
    named = {name: found for name in siblings if (found := split_named(name))}
    rests = [{rest for split, rest in named.values() if (split == TRAIN) == training} for training in (True, False)]
    # bullet_train and test_tube are classes, but train_clean and test_noisy are splits.
    in_step = any(all(words(name)[end].lower() in SPLIT_WORDS for name in named) for end in (0, -1))
    agree = bool(rests[0] & rests[1]) or "" in rests[0] | rests[1] or (in_step and all(rests))
    if len(named) < len(siblings):
        # Among many folders, only the bare words are taken for splits.
        plain = {split for name, (split, _) in named.items() if len(siblings) <= 5 or name.lower() in SPLIT_WORDS}
        if TRAIN in plain and plain & {TEST, VALIDATION} and agree:
            stray = min(siblings - named.keys()) or "loose images"
            raise UserError(f"{where} has folders for training and testing, and also {stray}. Move that out.")
        return {}
    if not agree:
        return {}
    return {name: (split, rest if len(rests[0]) > 1 else "") for name, (split, rest) in named.items()}


def _remove_wrappers(places: list[Place]) -> str:
    def shared(group: list[Place]) -> Counter[str]:
        return functools.reduce(operator.and_, (Counter(place.levels) for place in group))

    def remove(group: list[Place], names: Counter[str]) -> None:
        for place in group:
            for name in names.elements():
                place.levels.remove(name)

    everywhere = shared(places)
    innermost = next((name for name in reversed(places[0].levels) if name in everywhere and not is_plain(name)), "")
    remove(places, everywhere)
    for split in {place.split for place in places}:
        own = [place for place in places if place.split == split]
        elsewhere = {name for place in places if place.split != split for name in place.levels}
        outer = set.intersection(*(set(place.levels[:-1]) for place in own))
        remove(own, Counter(name for name in shared(own) if is_plain(name) or name in outer - elsewhere))
    return innermost


def classes_at(places: Sequence[Place], level: str) -> list[str]:
    """Each place's class, or "". `level` is a number, or leaf; a place that is less deep gives its innermost."""
    return [
        (place.levels if level == "leaf" else place.levels[: int(level)] or [""])[-1] if place.levels else ""
        for place in places
    ]


def doubt_about_level(places: Sequence[Place]) -> str:
    """Says how the levels differ, if the outermost folders divide further."""
    paths = {tuple(place.levels) for place in places}
    if len({path[:1] for path in paths}) == len(paths):
        return ""
    options = []
    for level in [*map(str, range(1, min(3, max(map(len, paths))) + 1)), "leaf"]:
        names = sorted(set(classes_at(places, level)) - {""})
        options.append(f"--class_level={level} gives {len(names)} ({listed(names, 3)})")
    return f"more than one level of its folders could be the class: {'; '.join(options)}"
