"""Indexes the files of an export, and finds the image that a label file or a written path refers to."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath

from simmer.data.classes import fold_name
from simmer.data.formats.annotations import make_line_error, read_text, report_files
from simmer.data.pictures import is_image_file, walk_files
from simmer.data.split_names import SplitName, parse_sibling_split_names, parse_split_name
from simmer.errors import InputError

_CONTAINER = re.compile(r"(jpeg|png)?images?|imgs?|labels?|annotations?|anns?|xmls?|imagesets|main", re.I)
"""Directory names that state a file type, and so do not distinguish one image from another."""
_BACKGROUND = re.compile(r"(.*[\W_])?(backgrounds?|bg|neg|negatives?|empty|no.?objects?)([\W\d_].*)?", re.I)
_DERIVED = re.compile(
    r"segmentation(class|object)?|masks?|labels?|annotations?|vis|visuali[sz]ations?|previews?|docs?", re.I
)
_TRAINING_RUN = re.compile(r"(^|/)runs/(detect|segment|obb|pose|train|val)/")


def parse_written_path(text: str) -> PurePosixPath:
    """Parse a path that was written on another machine, possibly under Windows."""
    return PurePosixPath(text.strip().replace("\\", "/"))


@dataclass(frozen=True, slots=True)
class _Reference:
    """An image path as `written` in the file `source`, and the tokens of it that the resolved image has."""

    written: PurePath
    source: Path
    matched_tokens: set[str]
    is_exact: bool

    def conflicts_with(self, other: _Reference) -> bool:
        """Return whether the two references, which resolve to one image, mean different images."""
        if self.source == other.source:
            return self.written != other.written
        pairs = (self, other), (other, self)
        return any(not left.is_exact and right.matched_tokens - left.matched_tokens for left, right in pairs)


class FileIndex:
    """The files under `root`, except the output of Ultralytics runs.

    A directory is described by its tokens: the case-folded names on its path, without container names such
    as `images`, plus its split. Lookups intersect sets of images by stem and token, so their cost does not
    grow with the number of directories that repeat a file name.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.images: list[Path] = []
        self._other_files: dict[str, list[Path]] = defaultdict(list)
        for path in walk_files(root):
            if not _TRAINING_RUN.search(str(path).removeprefix(str(root))):
                (self.images if is_image_file(path) else self._other_files[path.suffix.lower()]).append(path)
        self._get_parts = cache(lambda directory: directory.relative_to(root).parts)
        self._get_mirror_key = cache(self._compute_mirror_key)
        self._get_tokens = cache(self._compute_tokens)
        self.get_split = cache(self._compute_split)

        image_directories = {self._get_parts(image.parent) for image in self.images}
        names_by_depth = zip(*image_directories, strict=False)
        self._wrapper_depth = len([*takewhile(lambda names: len(set(names)) == 1, names_by_depth)])
        children = defaultdict(set)
        for parts in image_directories:
            for depth, name in enumerate(parts):
                children[parts[:depth]].add(name)
        self._split_names = {parts: parse_sibling_split_names([*names]) for parts, names in children.items()}
        self._by_stem: dict[str, set[Path]] = defaultdict(set)
        self._by_token: dict[tuple[str, str], set[Path]] = defaultdict(set)
        for image in self.images:
            self._by_stem[stem := fold_name(image.stem)].add(image)
            for token in self._get_tokens(image.parent):
                self._by_token[stem, token].add(image)
        self._image_tokens = {token for _, token in self._by_token}
        self._references: dict[Path, dict[Path, _Reference]] = defaultdict(dict)
        self._directory_references: dict[tuple[Path, Path], dict[bool, _Reference]] = defaultdict(dict)

    def get_files(self, *suffixes: str) -> list[Path]:
        return [path for suffix in suffixes for path in self._other_files[suffix]]

    def has_image_for(self, label: Path) -> bool:
        """Return whether any image has the stem of `label`, which may be named `a.txt` or `a.jpg.txt`."""
        return fold_name(_get_image_name(label).stem) in self._by_stem

    def is_in_background_directory(self, image: Path) -> bool:
        return any(map(_BACKGROUND.fullmatch, self._get_parts(image.parent)[self._wrapper_depth :]))

    def is_in_derived_directory(self, image: Path) -> bool:
        """Return whether the directory is named as one of masks, previews or documentation."""
        return any(map(_DERIVED.fullmatch, self._get_parts(image.parent)[self._wrapper_depth :]))

    def match_labels(self, labels: Mapping[Path, PurePath]) -> tuple[dict[Path, Path], list[Path]]:
        """Return the label file of each labeled image, and the label files whose image is missing.

        `labels` maps each label file to the image path written in it, which may be stale or empty.
        Raises InputError, naming the files, if an assignment would be a guess.
        """
        label_tokens = {token for label in labels for token in self._get_tokens(label.parent)}
        labels_by_image, orphans, rejected_pairs = defaultdict(list), [], set()
        for label, written in labels.items():
            name = _get_image_name(label) if self.has_image_for(label) else written
            if name.suffix == label.suffix:
                name = PurePath(label.stem + (written.suffix or label.suffix))
            stem, tokens = fold_name(name.stem), self._get_tokens(label.parent)
            # A token that occurs among both label and image directories must be on both paths or on neither.
            groups = [self._by_token.get((stem, token), set()) for token in tokens & self._image_tokens]
            groups = sorted(groups, key=len) or [self._by_stem.get(stem, set())]
            candidates = {
                image
                for image in set.intersection(*groups)
                if self._get_tokens(image.parent) & label_tokens <= tokens
            }
            if not candidates:
                orphans.append(label)
                continue
            try:
                image = self._select_image(candidates, name, label, written.parent.name)
            except ValueError as error:
                raise InputError(f"{label} {error}") from None
            rejected_pairs |= {
                (label.parent, other.parent) for other in candidates if other.parent != image.parent
            }
            labels_by_image[image].append(label)

        matches = {image: self._select_label(image, paths) for image, paths in labels_by_image.items()}
        unused_labels = sorted(labels.keys() - {*matches.values(), *orphans})
        report_files("Ignoring the label files whose image has a better matching one", unused_labels)
        self._check_matches(matches, orphans, rejected_pairs)
        return matches, orphans

    def _check_matches(
        self, matches: dict[Path, Path], orphans: list[Path], rejected_pairs: set[tuple[Path, Path]]
    ) -> None:
        """Raise InputError if a label may be on the wrong image, or may belong to an unlabeled one.

        `rejected_pairs` has the label and image directory of each candidate that lost to a better match.
        """
        unlabeled_excess: Counter[Path] = Counter()
        for image in self.images:
            unlabeled_excess[image.parent] += -1 if image in matches else 1
        for image, label in matches.items():
            is_doubtful = (label.parent, image.parent) in rejected_pairs or (
                unlabeled_excess[image.parent] > 0 and self.is_in_background_directory(image)
            )
            if is_doubtful and self._get_mirror_key(label.parent) != self._get_mirror_key(image.parent):
                raise _make_mismatch_error(label, image)
        by_stem = {image.with_suffix(""): image for image in matches}
        orphans_by_stem = {fold_name(_get_image_name(label).stem): label for label in orphans}
        for image in self.images:
            if image not in matches and not self.is_in_derived_directory(image):
                if labeled_image := by_stem.get(image.with_suffix("")):
                    raise InputError(
                        f"{matches[labeled_image]} {_describe_ambiguity([labeled_image, image])}"
                    )
                if orphan := orphans_by_stem.get(fold_name(image.stem)):
                    raise _make_mismatch_error(orphan, image)

    def resolve_reference(self, written: PurePath, source: Path, split: SplitName | None) -> Path:
        """Return the image that the file `source`, which describes `split`, refers to as `written`.

        The start of `written` and its extension may be stale. Raises ValueError if the image is missing or
        ambiguous, or if another reference to it shows that one of the two means a missing image.
        """
        stem = fold_name(written.stem)
        names = [fold_name(name) for name in reversed(written.parent.parts) if not _CONTAINER.fullmatch(name)]
        split_tokens = set() if "trainval" in source.stem.lower() else {f"/{split}"} & self._image_tokens
        context = self._get_tokens(source.parent) | split_tokens
        candidates = self._by_stem.get(stem, set())
        for depth, name in enumerate(names):
            if narrowed := candidates & self._by_token.get((stem, name), set()):
                candidates = narrowed
                continue
            if depth == 0 and name in self._image_tokens and not parse_split_name(name)[0]:
                candidates = set()  # the directory exists, and the image is not in it
            break
        if not candidates:
            raise ValueError(f"there is no image {str(written)!r} under {self.root}")
        exact_paths = {source.parent / written, self.root / written} if names else set()
        candidates = candidates & exact_paths or candidates
        for token in sorted(context):
            candidates = candidates & self._by_token.get((stem, token), set()) or candidates
        try:
            image = self._select_image(candidates, written, source, written.parent.name)
        except ValueError as error:
            raise ValueError(f"{str(written)!r} {error}") from None

        tokens = self._get_tokens(image.parent)
        expected = {*names[:1], *context, *([] if written.suffix == ".*" else [f"//{written.name}"])}
        matched = expected & {*tokens, f"//{image.name}"}
        reference = _Reference(written, source, matched, matched == expected or image in exact_paths)
        conflicts = [other for other in self._references[image].values() if reference.conflicts_with(other)]
        # A file that names this directory correctly for one image cannot name it differently for another.
        if names:
            by_match = self._directory_references[source, image.parent]
            by_match[names[0] in tokens] = reference
            conflicts += [by_match[names[0] not in tokens]] if len(by_match) > 1 else []
        if conflicts:
            other = conflicts[0]
            raise ValueError(
                f"{str(written)!r} here and {str(other.written)!r} in {other.source} both resolve to "
                f"{image.parent}, so one of these images is missing; add it, or remove its entry"
            )
        self._references[image][source] = reference
        return image

    def read_image_list(self, path: Path) -> list[Path]:
        """Return the images that the file `path` lists, one per line, with optional directory and suffix."""
        images = []
        for line, text in enumerate(read_text(path).splitlines(), start=1):
            if not text.strip() or text.startswith("# "):
                continue
            written = parse_written_path(text)
            written = written if is_image_file(Path(written)) else PurePosixPath(f"{written}.*")
            try:
                images.append(self.resolve_reference(written, path, parse_split_name(path.stem)[0]))
            except ValueError as error:
                raise make_line_error(path, line, error) from None
        return images

    def _select_image(self, candidates: set[Path], name: PurePath, source: Path, directory_hint: str) -> Path:
        """Return the candidate that best fits the file name `name` in `source`; raise ValueError on a tie."""
        if len(candidates) == 1:
            return next(iter(candidates))
        mirror = self._get_mirror_key(source.parent)
        images = _filter_preferred_paths(
            candidates,
            lambda image: not self.is_in_derived_directory(image),
            lambda image: image.parent == source.parent,
            lambda image: self._get_mirror_key(image.parent) == mirror,
            lambda image: image.parent.name == directory_hint,
            lambda image: not self.is_in_background_directory(image),
        )
        shared_tokens = frozenset.intersection(*(self._get_tokens(image.parent) for image in images))
        images = _filter_preferred_paths(
            images,
            lambda image: self._get_tokens(image.parent) == shared_tokens,
            lambda image: image.name == name.name,
            lambda image: image.stem == name.stem,
        )
        if len(images) > 1:
            raise ValueError(_describe_ambiguity(images))
        return images[0]

    def _select_label(self, image: Path, labels: list[Path]) -> Path:
        """Return the one of `labels` whose path mirrors that of `image`; raise InputError on a tie."""
        if len(labels) > 1:
            labels = _filter_preferred_paths(
                labels,
                lambda label: self._get_mirror_key(label.parent) == self._get_mirror_key(image.parent),
                lambda label: _get_image_name(label).stem == image.stem,
            )
        for other in labels[1:]:
            if other.read_bytes() != labels[0].read_bytes():
                raise InputError(f"both {labels[0]} and {other} label {image}; remove one")
        return labels[0]

    def _compute_mirror_key(self, directory: Path) -> list[str]:
        return [name for name in self._get_parts(directory) if not _CONTAINER.fullmatch(name)]

    def _compute_tokens(self, directory: Path) -> frozenset[str]:
        split = self.get_split(directory)
        return frozenset(
            [*map(fold_name, self._get_mirror_key(directory)), *([f"/{split}"] if split else [])]
        )

    def _compute_split(self, directory: Path) -> SplitName | None:
        """Return the outermost split on the path, so that `val/train` is a class in the validation split.

        A wrapper directory around all images counts only if no directory below it names a split.
        """
        parts = self._get_parts(directory)
        depths = range(len(parts))
        for depth in [*depths[self._wrapper_depth :], *reversed(depths[: self._wrapper_depth])]:
            split, other_words = parse_split_name(parts[depth])
            if split and (not other_words or parts[depth] in self._split_names.get(parts[:depth], ())):
                return split
        return None


def _filter_preferred_paths(paths: Iterable[Path], *predicates: Callable[[Path], bool]) -> list[Path]:
    """Filter `paths` by each predicate in turn, skipping those that no remaining path satisfies."""
    remaining = sorted(paths)
    for predicate in predicates:
        remaining = list(filter(predicate, remaining)) or remaining
    return remaining


def _get_image_name(label: Path) -> PurePath:
    return inner if is_image_file(inner := Path(label.stem)) else label


def _describe_ambiguity(images: list[Path]) -> str:
    return f"matches both {images[0]} and {images[1]}; rename or remove one"


def _make_mismatch_error(label: Path, image: Path) -> InputError:
    return InputError(
        f"{label} has no image in the corresponding directory, and may or may not belong to {image}; "
        "move one of them, or remove the label file"
    )
