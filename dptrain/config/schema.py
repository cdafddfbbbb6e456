"""The whole configuration as dataclasses. conf/ says what each key means."""

from dataclasses import dataclass, field
from typing import Any

from dptrain.config import fields

# Squares of bounds in this range neither overflow nor vanish in float32.
SMALLEST_BOUND = 1e-9
LARGEST_BOUND = 1e9
MAX_STEPS = 10**8
MAX_UNITS = 10**12
EACH_ROW = "row"  # the value of dataset.user which declares that each row is a different person


@dataclass
class DatasetConfig:
    """The keys of the files in conf/dataset/."""

    kind: str = "digits"
    path: str | None = fields.path()
    test_path: str | None = fields.path()
    user: str | None = None
    size: int | None = fields.number(None, at_least=1, at_most=MAX_UNITS)
    classes: list[str] | None = None
    test_share: float | None = fields.number(None, at_least=0, below=1)
    statistics_share: float = fields.number(0.0, at_least=0, below=1)
    target: str | None = fields.path()
    # A column is a name or a position, and these keys take one column or a list: the readers check them.
    label: Any = None
    time: Any = None
    start: Any = None
    image: Any = None
    drop: Any = None
    text: Any = None
    prompt: Any = None
    messages: Any = None
    categorical: Any = None
    bounds: Any = None
    categories: Any = None
    missing: Any = None
    past: Any = None
    types: Any = None
    groups: Any = None
    skip_unlabelled: bool = False
    bins: int | None = fields.number(None, at_least=0, at_most=1024)
    header: bool | None = None
    separator: str = "auto"  # a word or a character: the reader of text files checks it
    multiline: bool = False
    encoding: str | None = None
    sheet: Any = None  # a name, several, or all: the reader of workbooks checks it
    decimal: str = fields.choice("auto", "point", "comma")
    day_first: bool | None = None
    features: int | None = fields.number(None, at_least=16, at_most=2**18)
    image_size: int | None = fields.number(None, at_least=4, at_most=2048)
    channels: int = fields.number(3, at_least=1, at_most=3)
    window: Any = None  # the reader of images checks it
    memory_gb: float = fields.number(2.0, at_least=0)
    workers: int | None = fields.number(None, at_least=0, at_most=60)
    pad: Any = None
    lengths: list[int] | None = fields.number(None, at_least=1, at_most=2**31)

    @property
    def ids(self) -> str | None:
        """Where the people's ids are: dataset.user, or None if that is not set or is `row`."""
        return None if self.user == EACH_ROW else self.user


@dataclass
class ModelConfig:
    """The keys of the files in conf/model/."""

    kind: str = "linear"
    name: str | None = None
    target: str | None = fields.path()
    weights: str | None = fields.path()
    freeze: list[str] | None = None
    batchnorm: str = fields.choice("auto", "group", "freeze")
    hidden: list[int] | None = fields.number(None, at_least=1, at_most=2**20)
    interactions: int | None = fields.number(None, at_least=0, at_most=2**16)
    width: int = fields.number(1, at_least=1, at_most=2**16)
    grid: int = fields.number(2, at_least=2, at_most=1000)
    depth: int = fields.number(1, at_least=1, at_most=1000)
    heads: int = fields.number(1, at_least=1)
    patch: int = fields.number(1, at_least=1)
    tune: str = fields.choice("head", "bias", "lora", "all")
    rank: int | None = fields.number(None, at_least=1, at_most=1024)
    image_size: int | None = fields.number(None, at_least=16, at_most=2048)
    max_tokens: int | None = fields.number(128, at_least=4, at_most=2**15)
    checkpointing: bool = False


@dataclass
class ClipConfig:
    """The keys of the files in conf/clip/."""

    kind: str = "global"
    norm: float = fields.number(1.0, at_least=SMALLEST_BOUND, at_most=LARGEST_BOUND)
    bounds: dict[str, float] | None = fields.number(None, at_least=SMALLEST_BOUND, at_most=LARGEST_BOUND)
    value: float | None = fields.number(None, at_least=SMALLEST_BOUND, at_most=LARGEST_BOUND)
    stability: float = fields.number(0.01, at_least=SMALLEST_BOUND)
    update: str = fields.choice("geometric", "linear")
    quantile: float = fields.number(0.5, above=0, below=1)
    rate: float = fields.number(0.2, above=0)
    count_share: float = fields.number(0.05, above=0, below=1)


@dataclass
class NoiseConfig:
    """The keys of the files in conf/noise/."""

    kind: str = "gaussian"
    multiplier: float | None = fields.number(None, at_least=0, at_most=1e7)
    decay: str = fields.choice("none", "time", "step", "exp")
    decay_rate: float | None = fields.number(None, at_least=0)
    bands: int = fields.number(1, at_least=1, at_most=1024)


@dataclass
class CompressConfig:
    """The keys of the files in conf/compress/."""

    kind: str = "none"
    percentile: float = fields.number(1.0, above=0, at_most=1)
    error_feedback: bool = False
    path: str | None = fields.path()
    dataset: str | None = None
    refresh: int = fields.number(1, at_least=1)
    rows: int = fields.number(1, at_least=1)


@dataclass
class SamplerConfig:
    """The keys of the files in conf/sampler/."""

    kind: str = "poisson"
    path: str | None = fields.path()


@dataclass
class OptimizerConfig:
    """The keys of the files in conf/optimizer/."""

    kind: str = "sgd"
    target: str | None = fields.path()
    lr: float = fields.number(0.1, at_least=0)
    momentum: float = fields.number(0.0, at_least=0, below=1)
    beta2: float = fields.number(0.999, at_least=0, below=1)
    floor: float = fields.number(0.01, above=0)
    weight_decay: float = fields.number(0.0, at_least=0)
    shrinkage: float = fields.number(0.0, at_least=0)
    schedule: str = fields.choice("constant", "cosine", "linear")
    warmup_steps: int = fields.number(0, at_least=0)


@dataclass
class AverageConfig:
    """The keys of the files in conf/average/."""

    kind: str = "none"
    start: float = fields.number(0.0, at_least=0, below=1)
    decay: float = fields.number(0.0, at_least=0, below=1)


@dataclass
class DeviceConfig:
    """The keys of the files in conf/device/."""

    kind: str = "auto"
    precision: str = fields.choice("fp32", "bf16", "fp16")
    loss_scale: float | None = fields.number(None, above=0)


@dataclass
class PrivacyConfig:
    """The keys under `privacy` in conf/config.yaml."""

    epsilon: float | None = fields.number(None, above=0, at_most=1e6)
    advantage: float | None = fields.number(None, at_least=0.001, at_most=0.99)
    delta: float | None = fields.number(1e-5, above=0, below=1)
    scope: str = fields.choice("folder", "training")
    account: str | None = fields.path()
    total: float | None = fields.number(None, above=0, at_most=1e6)
    insecure_seed: int | None = fields.number(None, at_least=0)
    insecure_logs: bool = False


@dataclass
class TrainConfig:
    """The keys under `train` in conf/config.yaml."""

    epochs: float | None = fields.number(1.0, above=0, at_most=MAX_STEPS)
    steps: int | None = fields.number(None, at_least=1, at_most=MAX_STEPS)
    batch_size: int | None = fields.number(None, at_least=1)
    chunk_size: int | None = fields.number(None, at_least=1)
    microbatches: int | None = fields.number(None, at_least=1, at_most=2**31)
    augmentations: int | None = fields.number(None, at_least=1, at_most=1024)
    crop: int | None = fields.number(None, at_least=0, at_most=1024)
    flip: bool = True
    engine: str = fields.choice("auto", "fast", "vmap", "loop")
    shard: bool = False
    checkpoint_minutes: float = fields.number(5.0, above=0)
    tensorboard: bool = False


@dataclass
class Config:
    """All the settings of a run. training/job.py takes it apart, and hands each part its own."""

    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    # Each objective declares and checks its own keys, so that a new one changes nothing here.
    objective: dict[str, Any] = field(default_factory=lambda: {"kind": "classification"})
    clip: ClipConfig = field(default_factory=ClipConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    compress: CompressConfig = field(default_factory=CompressConfig)
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    average: AverageConfig = field(default_factory=AverageConfig)
    device: DeviceConfig = field(default_factory=DeviceConfig)
    privacy: PrivacyConfig = field(default_factory=PrivacyConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    seed: int = fields.number(0, at_least=0, below=2**32)

    @property
    def adds_noise(self) -> bool:
        """False for a baseline without privacy."""
        return self.noise.kind != "none" and self.noise.multiplier != 0

    @property
    def covers_folder(self) -> bool:
        """False where the count, the classes, the types and the test rows are public, and so get no noise.

        privacy.scope=training declares that they are, and a run without noise hides nothing.
        """
        return self.privacy.scope == "folder" and self.adds_noise
