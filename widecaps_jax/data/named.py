"""Data sets by name: downloaded once into the cache, and verified."""

import dataclasses
import hashlib
import http.client
import urllib.request
from pathlib import Path

from tqdm import tqdm

from widecaps_jax import errors, files
from widecaps_jax.data.dataset import Dataset
from widecaps_jax.log import log

SAMPLE = "fashion_mnist_sample"
_TIMEOUT_SECONDS = 8
_FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_SVHN_EXTRA = "extra_32x32.mat"


@dataclasses.dataclass(frozen=True)
class Remote:
    """`checksums` has the SHA-256 of each file under `address`."""

    address: str
    checksums: dict[str, str]


# The addresses and sums are those that TensorFlow Datasets publishes.
REMOTES = {
    "cifar10": Remote(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        },
    ),
    "cifar100": Remote(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        },
    ),
    "mnist": Remote(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        },
    ),
    "fashion_mnist": Remote(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        },
    ),
    "svhn": Remote(
        "http://ufldl.stanford.edu/housenumbers/",
        {
            "extra_32x32.mat": "a133a4beb38a00fcdda90c9489e0c04f900b660ce8a316a5e854838379a71eb3",
            "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
            "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        },
    ),
}


def _download(url: str, path: Path, checksum: str) -> None:
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        files.atomic_path(path) as scratch,
        scratch.open("wb") as file,
        tqdm(total=response.length, desc=path.name, unit="B", unit_scale=True, disable=None) as bar,
    ):
        digest = hashlib.sha256()
        while chunk := response.read(2**18):
            digest.update(chunk)
            bar.update(file.write(chunk))
        if digest.hexdigest() != checksum:
            raise OSError(f"{path.name} arrived with the wrong SHA-256 checksum")


def fetch(name: str, svhn_extra: bool = False) -> Path:
    """The folder that holds a named data set. Downloads whichever files it lacks."""
    if name == SAMPLE:
        return Path(__file__).parent / "sample" / f"{SAMPLE}.npz"
    if name not in REMOTES:
        raise errors.unknown_name("data.name", name, [*REMOTES, SAMPLE])
    remote, folder = REMOTES[name], files.cache_folder("datasets") / name
    wanted = {
        file: sha for file, sha in remote.checksums.items() if svhn_extra or file != _SVHN_EXTRA
    }
    for file, checksum in wanted.items():
        if (folder / file).exists():
            with (folder / file).open("rb") as stored:
                if hashlib.file_digest(stored, "sha256").hexdigest() != checksum:
                    raise errors.UserError(
                        f"{folder / file} has the wrong SHA-256 checksum. Delete it to download it "
                        "again, or read it as it is with data.path."
                    )
            continue
        log.info("Downloading %s%s", remote.address, file)
        try:
            _download(remote.address + file, folder / file, checksum)
        except (OSError, http.client.HTTPException) as error:
            missing = [remote.address + f for f in wanted if not (folder / f).exists()]
            raise errors.UserError(
                f"Could not download {name} ({getattr(error, 'reason', error)}). Fetch "
                f"{' and '.join(missing)} into {folder}, or set data.path to a copy that you have."
            ) from error
    return folder


def with_class_names(name: str | None, dataset: Dataset) -> Dataset:
    """IDX files hold no class names, so Fashion-MNIST's are added here."""
    if name == "fashion_mnist" and dataset.format == "IDX" and len(dataset.class_names) == 10:
        return dataclasses.replace(dataset, class_names=list(_FASHION_CLASSES))
    return dataset
