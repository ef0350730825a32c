"""From a path to one reading of it, which accounts for every file."""

from pathlib import Path

from widecaps_jax import files
from widecaps_jax.data.options import ReadOptions
from widecaps_jax.data.readers import base, formats, gathering

_NESTED_ARCHIVES = 3


def read(path: Path, options: ReadOptions) -> base.Reading:
    """The data in a file, an archive, or a folder above either."""
    source = gathering.source_for(path, options)
    for nesting in range(_NESTED_ARCHIVES, -1, -1):
        source.leave_out(gathering.left_out(source, options))
        if not (nesting and (packed := gathering.archives_of_other_splits(source))):
            try:
                reading = formats.read(source, options)
                break
            except base.NoDataError:
                packed = list(source.archives)
                if not nesting or not packed or formats.has_many_images(source):
                    raise
        files.note_inputs(source.archives[name] for name in packed)
        options = gathering.unpack(source, packed, options)
    files.note_inputs([path, *(p for p in source.heads if source.names[p] in reading.explained)])
    reading.ignore("as data.include and data.exclude say", source.left_out)
    reading.ignore("archives, which were not unpacked", source.archives)
    reading.ignore("image files", [name for name in source.images if name not in reading.explained])
    reading.ignore("other files", [name for name in source.files if name not in reading.explained])
    reading.ignore("hidden and system files", source.system_files)
    return reading
