"""What a user's class map means for one list of classes. Labels, objects and masks all follow these rules."""

from collections import defaultdict
from typing import NamedTuple

from imgpack.errors import OptionError
from imgpack.fields.classes import MAX_NUMBERED_CLASSES, are_numbered, distinct_names

Entries = dict[str | int, str | int | None]  # from a class's name or number to another, or to None
ClassLists = dict[str, list[str]]  # the labels' class names under "", and each mask's under its name


class Renumbering(NamedTuple):
    new_numbers: dict[int, int | None]  # of the classes whose numbers change; None drops a class
    classes: list[str]


def renumbering_of(entries: Entries, classes: list[str]) -> Renumbering:
    """Every name among the keys is in `classes`.

    A map of names leaves no gaps in the list. A map with numbers, or of classes that have only numbers, keeps each
    number that it does not change.
    """
    targets = _by_old_number(entries, classes)
    numbers, given_names = _placed(targets, classes)
    names = _names_by_number(numbers, given_names, classes)
    has_numbers = any(isinstance(item, int) for entry in entries.items() for item in entry)
    if has_numbers or are_numbered(classes):
        new_classes = _with_gaps(names, classes) if classes or given_names else []
    else:
        places = {number: place for place, number in enumerate(sorted(names))}
        numbers = {old: None if new is None else places[new] for old, new in numbers.items()}
        new_classes = [names[number] for number in places]
    return Renumbering({old: new for old, new in numbers.items() if new != old}, new_classes)


def renumbering_with_later_classes(entries: Entries, classes: list[str], count: int) -> Renumbering:
    """For a map that was written when only the first `count` classes existed.

    The map's numbers never mean a later class. A later class is matched by its name, or else comes last.
    """
    known = classes[:count]
    keys = {*known, *range(count)}
    new_numbers, new_classes = renumbering_of({key: new for key, new in entries.items() if key in keys}, known)
    for old, name in enumerate(classes[count:], count):
        target = entries.get(name, name)
        if isinstance(target, int):
            target = new_classes[target] if target < len(new_classes) else name
        if target is not None and target not in new_classes:
            new_classes.append(target)
        new_numbers[old] = None if target is None else new_classes.index(target)
    return Renumbering(new_numbers, new_classes)


def _by_old_number(entries: Entries, classes: list[str]) -> dict[int, str | int | None]:
    """A class that the map does not list is its own target."""
    places = {name: number for number, name in enumerate(classes)}
    listed: dict[int, str | int | None] = {}
    for key, target in entries.items():
        number = places[key] if isinstance(key, str) else key
        if listed.setdefault(number, target) != target:
            raise OptionError(f"The class map has class {number} by its name and by its number. Give it once.")
    return dict(sorted(({number: number for number in range(len(classes))} | listed).items()))


def _placed(targets: dict[int, str | int | None], classes: list[str]) -> tuple[dict[int, int | None], dict[int, str]]:
    """Each class's new number, and the names that the map gives. A new name takes the number of its first class."""
    places = {name: number for number, name in enumerate(classes) if targets[number] in (number, name)}
    numbers: dict[int, int | None] = {}
    given_names = {}
    for old, target in targets.items():
        if isinstance(target, str):
            given_names[places.setdefault(target, old)] = target
        numbers[old] = places[target] if isinstance(target, str) else target
    return numbers, given_names


def _names_by_number(numbers: dict[int, int | None], given: dict[int, str], classes: list[str]) -> dict[int, str]:
    """Classes that meet at a number keep the name of the one that was there, or else join their names."""
    sources = defaultdict(list)
    for old in range(len(classes)):
        if (new := numbers[old]) is not None and new >= 0:
            sources[new].append(old)
    if are_numbered(classes):
        return {new: str(new) for new in sources} | given
    names = {}
    for new, olds in sources.items():
        names[new] = classes[new] if new in olds else "+".join(classes[old] for old in olds)
    return names | given


def _with_gaps(names: dict[int, str], classes: list[str]) -> list[str]:
    """A number that nothing has any more keeps its old name, unless that has moved."""
    count = max(names, default=-1) + 1
    if count > MAX_NUMBERED_CLASSES:
        raise OptionError(f"The class map would make {count:,} classes. Give its classes numbers that count from 0.")
    taken = set(names.values())
    unused = {number: name for number, name in enumerate(classes) if name not in taken}
    return distinct_names([names.get(number) or unused.get(number, str(number)) for number in range(count)])
