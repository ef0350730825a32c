"""Image files, with their classes and splits in folders, tables or their own names."""

import collections
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from widecaps_jax import errors
from widecaps_jax.data import dicom, image_files, naming
from widecaps_jax.data.binary import signature
from widecaps_jax.data.options import Choice, ReadOptions, glob_for, question
from widecaps_jax.data.readers import base
from widecaps_jax.data.readers.pictures import (
    companions,
    folders,
    labelling,
    placing,
    splits,
    table_files,
)
from widecaps_jax.data.readers.pictures.listings import Listing
from widecaps_jax.data.readers.pictures.lookup import Lookup
from widecaps_jax.data.source import Source
from widecaps_jax.files import note_inputs

_OPTIONS = ("label_pattern", "include", "exclude")
_TABLE_OPTIONS = ("label_column", "file_column", "split_column")


def part_of(
    source: Source, split: str | None, images: Sequence[str], labels: Sequence[str]
) -> base.Part:
    note_inputs(paths := list(map(source.locate, images)))
    encoded = base.Encoded(len(paths), functools.partial(iter, paths), signature(paths))
    return base.Part(split, encoded, np.array(labels, str), source.root, images)


def _columns(tables: Sequence[Listing], images: Sequence[str]) -> dict[str, list[str]]:
    """Every table's cells for these images."""
    place = {image: i for i, image in enumerate(images)}
    found: dict[str, list[str]] = {}
    for table in tables:
        rows = [
            (place[i], row) for i, row in zip(table.images, table.rows, strict=True) if i in place
        ]
        for column in range(table.width if rows else 0):
            if (title := table.title(column)) not in found:
                found[title] = [""] * len(images)
            for i, row in rows:
                found[title][i] = found[title][i] or row[column]
    return found


def _tags(source: Source, images: Sequence[str], options: ReadOptions) -> dict[str, list[str]]:
    """DICOM files often have no extension, or a number in its place."""
    first = images[0].lower()
    may_be_dicom = first.endswith(dicom.SUFFIXES) or not first.endswith(
        (*image_files.SUFFIXES, ".npy")
    )
    if options.group_by == "" or not may_be_dicom or not dicom.is_one(source.locate(images[0])):
        return {}
    return dicom.tags(list(map(source.locate, images)), options.group_by)


def _without_companions(
    source: Source, options: ReadOptions, reading: base.Reading
) -> tuple[list[str], dict[str, str]]:
    """The images that may be examples, and the original of each copy."""
    originals = companions.copies(source)
    reading.ignore("copies of other images", originals)
    images = [image for image in source.images if image not in originals]
    if not any(map(companions.mask_names, options.include)):
        reading.ignore("masks", companions.masks(source, images))
    return [image for image in images if image not in reading.explained], originals


def _unread_tables(source: Source, tables: Sequence[Listing]) -> list[str]:
    """Why each CSV file that lists no image does not."""
    read = {name for table in tables for name in (table.name, *table.joined)}
    paths = [p for p in table_files.possible(source) if p.suffix.lower() in table_files.SUFFIXES]
    return [table_files.why_not(path) for path in paths if source.names[path] not in read][:3]


def _no_labels(source: Source, tables: Sequence[Listing], causes: list[str]) -> str:
    causes += [
        f"{table.path} has no column of classes. For numbers, add --config.data.target=number."
        for table in tables[:3]
    ]
    advice = "Put them in one folder a class, or add a CSV file of file names and labels."
    if others := [source.names[path] for path in source.heads]:
        advice = f"No other file names them: {errors.listed(others)}. {advice}"
    return " ".join([f"The images in {source.root} have no labels.", *(causes or [advice])])


def _labelling(
    source: Source, evidence: labelling.Evidence, roots: list[folders.Root]
) -> labelling.Labelling:
    proposals = labelling.proposals(evidence, roots)
    if not all(proposal.is_guess for proposal in proposals):
        return base.choose(
            proposals, f"The images in {source.root} can be labelled in several ways."
        )
    causes = _unread_tables(source, evidence.listings)
    if len(proposals) == 1 and len(set(proposals[0].value.labels.values())) == 1 and not causes:
        return proposals[0].value  # One class is too few to train on, but it can be tested on.
    problem = " ".join([f"The images in {source.root} have no labels that are sure.", *causes])
    proposals = [p for p in proposals if len(set(p.value.labels.values())) != 1]
    if not proposals:
        raise base.NoDataError(_no_labels(source, evidence.listings, causes))
    raise base.UnsureError(problem, [proposal.choice for proposal in proposals])


def _refuse_lost_labels(
    source: Source, tables: Sequence[Listing], images: int, options: ReadOptions
) -> None:
    """A table with a label for each image must not lose to the folders because it matches none."""
    read = {name for table in tables for name in (table.name, *table.joined)}
    for path in table_files.possible(source) if not options.label_pattern else ():
        if source.names[path] not in read and table_files.labels_about(path, images):
            exclude = (*options.exclude, glob_for(source.names[path]))
            choice = Choice({"exclude": exclude}, "the folders' names as the classes")
            raise question(
                f"{table_files.why_not(path)} Mend its names, or leave it out.", [choice]
            )


def _by_split(images: Iterable[str], split_of: splits.Splits) -> dict[str | None, list[str]]:
    members = collections.defaultdict(list)
    for image in images:
        members[split_of.get(image)].append(image)
    return members


def _gives_splits(table: Listing) -> bool:
    return table.split is not None or bool(naming.split_in(table.path.name))


def _account_for_tables(
    source: Source, tables: Sequence[Listing], used: Sequence[str], reading: base.Reading
) -> None:
    givers = [
        t.name if t.split is None else f"the column {t.title(t.split)!r} of {t.name}"
        for t in tables
        if _gives_splits(t)
    ]
    if givers and len(reading.parts) > 1:
        reading.notes.append(f"Splits: {errors.listed(givers, 3)}.")
    unused = [t.name for t in tables if t.name not in used and not _gives_splits(t)]
    reading.ignore("tables of the images, as the source of neither classes nor splits", unused)
    reading.explained.update(*([table.name, *table.joined] for table in tables))
    remarks = [f"{table.name} line {line}" for table in tables for line in table.remarks]
    reading.ignore("rows that name no image", remarks)
    reading.notes += _unread_tables(source, tables)


def read(source: Source, options: ReadOptions) -> base.Reading:
    reading = base.Reading(labelling.FOLDERS)
    images, originals = _without_companions(source, options, reading)
    tables = placing.find(source, Lookup(source, set(images)), options)
    if not tables:
        causes = "".join(f" ({cause})" for cause in _unread_tables(source, tables))
        options.refuse_others(_OPTIONS, f"{source.path}, where no table lists the images{causes}")
    options.refuse_others([*_OPTIONS, *_TABLE_OPTIONS], f"the image files in {source.path}")
    for table in tables:
        table.images = [originals.get(image, image) for image in table.images]
    if source.path.is_file() and tables:  # The table that was named says which images there are.
        listed = set(tables[0].images)
        reading.ignore(
            "images that the table does not list", [i for i in images if i not in listed]
        )
        images = [image for image in images if image in listed]
    top = folders.tree(images)
    roots, images = folders.roots(top), list(top.walk())
    by_folder = {image: root.split for root in roots for image in root.folder.walk()}
    by_table = splits.from_tables(tables, by_folder, options, reading)
    split_of = by_folder | by_table
    unusable = reading.explained | set(source.left_out)
    is_complete = splits.are_complete(set(by_table.values()))
    evidence = labelling.Evidence(images, unusable, tables, split_of, is_complete, options)
    reading.format, labels, notes, used, reading.titles = _labelling(source, evidence, roots)
    reading.notes[:0] = notes
    if reading.format != labelling.TABLE:
        _refuse_lost_labels(source, tables, len(labels), options)
    reading.labels_are_cells = reading.format == labelling.TABLE

    if reading.format != labelling.TABLE and set(by_table.values()) == {"train"}:
        split_of = by_folder  # A list for training, with none beside it, divides nothing.
    if not any(map(split_of.get, labels)) and (by_name := splits.from_names(labels)):
        split_of = by_name
        reading.notes.append("Splits: the first word of each file's name.")
    members = _by_split(labels, split_of)
    # One split alone is all the data, unless a table beside the images keeps it for testing.
    is_kept = reading.format == labelling.TABLE and source.path.is_dir() and "train" not in members
    for split, own in members.items():
        named = split if len(members) > 1 or is_kept else None
        part = part_of(source, named, own, [labels[image] for image in own])
        part.columns = {**_tags(source, own, options), **_columns(tables, own)}
        reading.parts.append(part)
    reading.explained.update(labels)
    _account_for_tables(source, tables, used, reading)
    rest = [image for image in images if image not in labels]
    reading.ignore("images outside the splits' folders", [i for i in rest if i not in split_of])
    unlabelled = _by_split([image for image in rest if image in split_of], split_of)
    for split, own in unlabelled.items():
        reading.ignore(f"{split or ''} images without a label".lstrip(), own)
    empty = folders.empty_folders(source.folders, source.files + source.left_out)
    folders.refuse_empty_split(empty, set(members), source.root)
    reading.ignore("empty folders", empty)
    return reading
