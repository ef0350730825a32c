"""Where the named data sets are published."""
# ruff: noqa: E501

import dataclasses


@dataclasses.dataclass(frozen=True)
class Remote:
    """`checksums` has the SHA-256 of each file under `address`. The rest is what they hold."""

    address: str
    checksums: dict[str, str]
    image_shape: tuple[int, int, int]
    classes: int
    train: int
    test: int


# The addresses and sums are those that TensorFlow Datasets publishes.
REMOTES = {
    "cifar10": Remote(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        },
        image_shape=(32, 32, 3),
        classes=10,
        train=50_000,
        test=10_000,
    ),
    "cifar100": Remote(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        },
        image_shape=(32, 32, 3),
        classes=100,
        train=50_000,
        test=10_000,
    ),
    "mnist": Remote(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        },
        image_shape=(28, 28, 1),
        classes=10,
        train=60_000,
        test=10_000,
    ),
    "fashion_mnist": Remote(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        },
        image_shape=(28, 28, 1),
        classes=10,
        train=60_000,
        test=10_000,
    ),
    "smallnorb": Remote(
        "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",
        {
            "smallnorb-5x01235x9x18x6x2x96x96-testing-cat.mat.gz": "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
            "smallnorb-5x01235x9x18x6x2x96x96-testing-dat.mat.gz": "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
            "smallnorb-5x01235x9x18x6x2x96x96-testing-info.mat.gz": "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
            "smallnorb-5x46789x9x18x6x2x96x96-training-cat.mat.gz": "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
            "smallnorb-5x46789x9x18x6x2x96x96-training-dat.mat.gz": "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
            "smallnorb-5x46789x9x18x6x2x96x96-training-info.mat.gz": "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
        },
        image_shape=(96, 96, 1),
        classes=5,
        train=24_300,
        test=24_300,
    ),
    "svhn": Remote(
        "http://ufldl.stanford.edu/housenumbers/",
        {
            "extra_32x32.mat": "a133a4beb38a00fcdda90c9489e0c04f900b660ce8a316a5e854838379a71eb3",
            "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
            "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        },
        image_shape=(32, 32, 3),
        classes=10,
        train=73_257,
        test=26_032,
    ),
}
