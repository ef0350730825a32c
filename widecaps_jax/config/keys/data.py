"""The keys under `data`."""

from widecaps_jax.config.keys.option import Option, choice

# fmt: off
OPTIONS = {
    "data.name": Option(None, str, "A data set to download, used when `data.path` is unset."),
    "data.path": Option(None, str, "A file, archive or folder, or `tfds:NAME`."),
    "data.target": Option(None, str, "What is predicted: `class`, `number`, `mask` or `none`. None: `class`, for labels that can be classes."),
    "data.axes": Option(None, str, "The axes of stored arrays or of a table's rows, such as `NL`, `NCL`, `NHWC` or `NDHW`. None: where the shape leaves no doubt."),
    "data.image_size": Option(None, int, "The side, or one for each axis, that examples are resized to.", 1, 65536, several=True),
    "data.patch_size": Option(None, int, "What the network sees at once: the length of a signal's window; or with masks a side, or one for each axis. None: from the examples' size.", 1, 65536, several=True),
    "data.mask_values": Option(None, object, "The values or colours in masks that are classes, the background first; or `nonzero`. Other values go to the nearest.", several=True, is_later=True),
    "data.unlabelled": Option(None, int, "The value in masks that means no label; -1 for none. None: 255 among indices, and 0 in the map of a lone hyperspectral scene."),
    "data.test_files": Option(None, str, "Globs for the files to test on, in data that has no test split.", several=True),
    "data.canvas_size": Option(None, int, "Centre each image on a black square of this side.", 1, 2048),
    "data.task": choice(None, "Make a [task](sweeps.md#the-common-protocol) of the images: two on top of each other, or each at a random angle.", "overlap", "rotated"),
    "data.train_limit": Option(None, int, "Train on a seeded subset of this size, with the classes' shares.", 1),
    "data.shots": Option(None, int, "Train on this many images of each class.", 1),
    "data.test_limit": Option(None, int, "Test on such a subset.", 1),
    "data.validation_fraction": Option(0.0, float, "Held out of training, by class, if the data has no validation split.", 0, 0.9),
    "data.validation_limit": Option(None, int, "Validate on such a subset. None: all; but with `shots` or `train_limit`, as many as are trained on, or 200.", 1),
    "data.group_by": Option(None, str, "A column, a DICOM tag, or a regular expression for paths, that names each example's group. A group stays in one split. None: a column such as `patient_id`, if there is one. Empty: no groups."),
    "data.folds": Option(None, int, "Pool all splits, divide them into this many folds, and test on one.", 2, 1000),
    "data.fold": Option(0, int, "That fold, from 0.", 0),
    "data.score_seen": Option(False, bool, "Also score the images that the model was trained or validated on."),
    "data.label_column": Option(None, str, "The column or array of labels, by name or by number from 1; or a column for each class or number.", several=True),
    "data.label_separator": Option(None, str, "What parts the classes in one cell, such as `;` or `space`. None: a vertical bar. Empty: a cell is one class."),
    "data.minus_one_means": choice(None, "What -1 says of a class in columns of 0 and 1.", "absent", "present"),
    "data.file_column": Option(None, str, "The column or array of images, or of their file names."),
    "data.input_columns": Option(None, str, "The columns that hold a signal: a range such as `t0:t59`, or a glob. Several are several channels.", several=True, is_later=True),
    "data.pool_splits": Option(False, bool, "Pool the data's own splits, and draw them again.", is_later=True),
    "data.split_column": Option(None, str, "The column or array of splits. Empty: use none."),
    "data.label_pattern": Option(None, str, "A regular expression for file names or paths. Its first group is the class."),
    "data.include": Option(None, str, "Globs for the files or folders to read.", several=True),
    "data.exclude": Option(None, str, "Globs for those to leave out.", several=True),
    "data.window": Option(None, float, "LOW,HIGH: the stored values that become black and white; or `each`, for every example's own. None: from the training examples.", several=True, words=("each",)),
    "data.skip_bad_files": Option(False, bool, "Skip and count examples that cannot be decoded, or that lack their mask."),
    "data.svhn_extra": Option(False, bool, "Also train on SVHN's `extra` images."),
    "data.norb_stereo": Option(False, bool, "Where the data is smallNORB, read both cameras as two channels.", is_later=True),
    "data.norb_viewpoints": choice(None, "Train on some of smallNORB's viewpoints, and test on the others.", "azimuth", "elevation"),
}
# fmt: on
