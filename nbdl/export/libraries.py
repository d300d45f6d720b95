"""What is known about the libraries that notebooks call. Of any other, the worst is assumed."""

from __future__ import annotations

import re
import sys

import numpy as np

from nbdl.core import Tensor
from nbdl.export.things import Trait


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def canonical(dotted: str) -> str:
    """With one name for PyTorch and nbdl, and one for MXNet and its front."""
    module, _, name = dotted.rpartition(".")
    if module in ("pylab", "matplotlib.pylab"):  # It has NumPy's names too.
        return next((f"{x.__name__}.{name}" for x in (np.random, np) if hasattr(x, name)), dotted)
    for theirs, ours in (("nbdl.mx", "mxnet"), ("nbdl", "torch"), ("torchvision", "torch.vision")):
        if within(dotted, theirs):
            return ours + dotted.removeprefix(theirs)
    return dotted


def within(dotted: str, *packages: str) -> bool:
    return any(dotted == package or dotted.startswith(f"{package}.") for package in packages)


NOTEBOOK_ONLY = ("IPython", "ipywidgets", "google.colab", "ipympl", "matplotlib_inline")
_DISPLAYS = (
    *NOTEBOOK_ONLY,
    *_words("""matplotlib mpl_toolkits pylab seaborn plotly bokeh altair holoviews graphviz torchviz netron
        livelossplot mlxtend.plotting pandas.plotting torch.graph torch.inspect torch.why mxnet.viz
        builtins.display builtins.help builtins.get_ipython builtins.__dropped__"""),
)
_GIVES_DATA = re.compile(
    r"\.(imread|load_dataset|\w+_to_(rgb|hsv))$|^plotly.*\.data\.|^matplotlib\.(path|cbook)"
)
_DRAWS_A_PICTURE = re.compile(r"(^|_)(plot|show|imshow|display|visuali[sz]e|view|draw)(_|$)|Display$")
_PICTURE_METHODS = _words("plot hist show imshow boxplot scatter_matrix savefig")


def is_display(dotted: str) -> bool:
    return within(dotted, *_DISPLAYS) and not _GIVES_DATA.search(dotted)


def names_a_display(dotted: str) -> bool:
    """For a function whose code is out of sight."""
    return any(_DRAWS_A_PICTURE.search(part) for part in dotted.split(".")[-2:])


def is_picture_method(name: str) -> bool:
    return name in _PICTURE_METHODS


_CALCULATING = _words("""
    builtins torch mxnet numpy pandas scipy sklearn PIL cv2 tqdm einops matplotlib seaborn plotly
    abc argparse bisect
    collections contextlib copy csv dataclasses datetime decimal enum fractions functools gc glob gzip hashlib
    heapq io itertools json math operator pathlib pickle platform pprint random re statistics string tarfile
    tempfile textwrap time timeit types typing unicodedata yaml zipfile __future__""")
_LOOKING = re.compile(
    r"os\.(path\.|listdir|getcwd|getenv|environ\.get|cpu_count|walk|scandir|stat)|sys\.get|sys\.version"
    r"|logging\.getLogger|subprocess\.getoutput|warnings\.catch"
)
WRITES_FILES = re.compile(
    r"^(save|dump|write|export|extract|download|upload|push_to|imsave|imwrite|urlretrieve|add_scalar)"
    r"|^(mkdir|touch|unlink|rmdir|tofile|to_(csv|json|parquet|pickle|excel|hdf|feather|sql))$|_save$"
)
READS_FILES = re.compile(r"^(load|read_|open$|from_pretrained|InferenceSession)")
_SETS = re.compile(
    r"^(set_(?!postfix|description|index)|use_|enable_|disable_|init_process|destroy_|alias$|manual_seed)"
)
PRINTS = _words("print pprint pp info warning debug error critical")
REPORTS = _words("set_postfix set_postfix_str set_description log")
TRAINS = re.compile(r"(^|_)(train|fit|finetune|optimize|minimize)(?!_test|_val)(_|$)")
SEEDS_ALL = re.compile(r"seed", re.IGNORECASE)
METRIC = re.compile(r"loss|acc|score|error|metric|result|correct|mse|mae|f1|auc|perplex|ppl|reward", re.I)
TRAINABLE = Trait.MODEL | Trait.OPTIMIZER | Trait.FOREIGN
DYNAMIC = _words("builtins.eval builtins.exec builtins.globals builtins.locals builtins.vars")


def prints(dotted: str) -> bool:
    if within(dotted, "builtins", "pprint", "logging"):
        return dotted.rpartition(".")[2] in PRINTS
    return dotted.endswith(("stdout.write", "stderr.write", "stdout.flush", "tqdm.write"))


def is_known(dotted: str) -> bool:
    root = dotted.partition(".")[0]
    return root in _CALCULATING or root in sys.stdlib_module_names


def changes_the_process(dotted: str) -> bool:
    """Whether a known function is called for what it does outside the notebook's variables."""
    if dotted.partition(".")[0] in _CALCULATING:
        return bool(_SETS.search(dotted.rpartition(".")[2])) and not dotted.endswith("set_rng_state")
    return not _LOOKING.match(dotted)


STREAMS = ("torch", "numpy", "random", "mxnet")
"""The global generators of random numbers."""
_SEEDS = {
    **dict.fromkeys(["torch.manual_seed", "torch.random.manual_seed", "torch.set_rng_state"], "torch"),
    **dict.fromkeys(["numpy.random.seed", "numpy.random.set_state"], "numpy"),
    **dict.fromkeys(["random.seed", "random.setstate"], "random"),
    **dict.fromkeys(["mxnet.random.seed", "mxnet.npx.random.seed", "mxnet.np.random.seed"], "mxnet"),
}
_GENERATORS = _words("Generator default_rng RandomState Random")
GIVES_DRAWS = frozenset(
    name for name in dir(np.random.RandomState) + dir(np.random.Generator) if name[0] != "_"
) - {"spawn"}
SAMPLES = re.compile(
    r"^(rand|bernoulli|multinomial|poisson|r?sample|gumbel|rrelu|shuffle|get_rng_state|FakeData)|dropout"
    r"|^normal$|(normal|uniform|exponential|cauchy|geometric|orthogonal|sparse)_?$|^scaled_dot_product"
)
_WITHOUT_WEIGHTS = re.compile(
    r"Loss$|^(Module|Sequential|Parameter|Identity|Flatten|Softmax|LogSoftmax|Tanh|Sigmoid)|[Ee]LU|Pool|Dropout"
)


def seeded_stream(dotted: str) -> str | None:
    return _SEEDS.get(dotted)


def streams_drawn(dotted: str, keywords: set[str | None]) -> tuple[str, ...]:
    root, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
    if name in _GENERATORS or keywords & {"generator", "random_state"}:
        return ()
    if root == "mxnet":
        return STREAMS if re.search(r"random|[Dd]ropout|Iter$", dotted) else ()
    if root == "random":
        return ("random",)
    if within(dotted, "numpy.random", "sklearn", "scipy.stats") and not within(dotted, "sklearn.metrics"):
        return ("numpy",)
    makes_weights = within(dotted, "torch.nn") and name[0].isupper() and not _WITHOUT_WEIGHTS.search(name)
    if root == "torch" and (makes_weights or SAMPLES.search(name) or within(dotted, "torch.vision.models")):
        return ("torch",)
    return ()


_ITERATORS = _words("iter map filter zip enumerate reversed open")


def traits_of_result(dotted: str) -> Trait:
    name = dotted.rpartition(".")[2]
    if name in _GENERATORS or dotted.removeprefix("builtins.") in _ITERATORS or within(dotted, "itertools"):
        return Trait.CONSUMED
    if name == "DataLoader":
        return Trait.LOADER
    if ".datasets." in dotted or ".data.vision." in dotted:
        return Trait.DATASET
    if within(dotted, "mxnet.io"):
        return Trait.LOADER | Trait.CONSUMED
    if within(dotted, "torch.optim") or dotted.endswith("gluon.Trainer"):
        return Trait.OPTIMIZER
    if within(dotted, "torch.vision.models", "torch.hub") or re.match(r"mxnet.*\.(nn|rnn|mod\w*)\.", dotted):
        return Trait.MODEL | Trait.RANDOM | Trait.STATEFUL
    if within(dotted, "torch.nn") and name[0].isupper() and not name.endswith("Loss"):
        traits = Trait.MODEL | Trait.PASSES_ON if PASSES_ON.search(name) else Trait.MODEL
        if re.search("Dropout|RReLU|Transformer|Lazy|Fractional|RNN$|GRU$|LSTM$|Attention", name):
            traits |= Trait.RANDOM
        return traits | Trait.STATEFUL if re.search("BatchNorm|InstanceNorm|Lazy", name) else traits
    if ".transforms." in dotted and re.search("Rand|Jitter|Augment|Blur|Noise|Elastic", name):
        return Trait.RANDOM
    if dotted in ("torch.load", "pickle.load") or name == "spectral_norm":
        return Trait.RANDOM | Trait.STATEFUL
    return Trait.NONE


PASSES_ON = re.compile("identity|flatten|dropout", re.IGNORECASE)
TAKES_INPLACE = re.compile(r"elu|silu|mish|dropout|^hard|^threshold", re.IGNORECASE)
_CHANGES_ARGUMENTS = re.compile(
    r"[^_]_$|\.init(\.|$)|(weight|spectral|grad|global)_norm$|\.(prune|parametrize)\."
    r"|\.(shuffle|copyto|put\w*|place|at|fill_diagonal|(set|del)(attr|item)|heap\w+|insort\w*)$"
    r"|^operator\.i(add|sub|mul|\w+div|concat|or|and)$"
    r"|^builtins\.(list|dict|set)\.|^torch\.nn\.Module\."
)
CHANGES_EVERY_ARGUMENT = re.compile(r"\.(vector_to_parameters|update_bn)$")


def may_share(dotted: str) -> bool:
    """Whether a function's result may be one of its arguments, hold one, or be a view of one."""
    name = dotted.rpartition(".")[2]
    if ".functional." in dotted:
        return bool(PASSES_ON.search(name))
    return name not in GIVES_A_COPY or dotted in ("builtins.max", "builtins.min", "builtins.sum")


def changes_arguments(dotted: str) -> bool:
    return bool(_CHANGES_ARGUMENTS.search(dotted))


def may_be_called_to_change(dotted: str) -> bool:
    """For a call whose result is neither used nor shown."""
    name = dotted.rpartition(".")[2]
    explained = WRITES_FILES.search(name) or changes_the_process(dotted) or name.startswith("assert")
    return not (explained or name in GIVES_A_COPY or name in ONLY_READS or name == "backward")


def first_output(dotted: str) -> int | None:
    """The position from which the arguments of a NumPy function are written to."""
    module, _, name = dotted.rpartition(".")
    function = vars(np).get(name) if module == "numpy" else None
    return function.nin if isinstance(function, np.ufunc) else None


def is_changing_method(name: str) -> bool:
    in_place = name.endswith("_") and not name.startswith("_") and hasattr(Tensor, name)
    return in_place or name in CHANGES_CONTAINER or name in CHANGES_QUIETLY or name in ("step", "backward")


_BINARY = _words("add sub mul matmul truediv floordiv mod pow and or xor lshift rshift")
OPERATORS = sorted(
    {f"__{form}{name}__" for name in _BINARY for form in ("", "r", "i")}
    | {f"__{name}__" for name in _words("neg invert eq ne lt le gt ge contains")}
)
CHANGES_IF_IGNORED = _words("subtract resize partition put rename replace")
"""Methods that give a result for some types, and change others."""
ITERATES = _words("iter next list tuple set dict sum min max sorted any all stack cat concatenate array join")
CHANGES_CONTAINER = _words("""append appendleft extend insert pop popleft popitem remove clear update add
    discard sort reverse setdefault set_postfix set_description set_postfix_str close refresh""")
CHANGES_QUIETLY = _words("""eval train zero_grad load_state_dict hybridize requires_grad_ retain_grad
    attach_grad register_buffer register_parameter add_module register_forward_hook register_hook fill""")
"""Methods that change their object, and draw no random numbers."""
DRAWS_NOTHING = _words("step write writerow flush mkdir write_text save fit_transform scale unscale_")
WRAPS = _words("compile partial wraps")
CONVERTS = _words("to cpu cuda float double half bfloat16 type")
"""Methods that copy a tensor, but change a model."""
GIVES_A_COPY = _words("""item tolist mean sum std var min max argmax argmin clone size dim numel len int float
    str bool round abs exp log sqrt softmax eq format range zeros ones tensor zeros_like ones_like stack cat
    matmul isinstance type asscalar asnumpy astype norm sigmoid tanh relu time""")
_CHANGING_TENSOR = _words("backward register_hook retain_grad")
ONLY_READS = (
    frozenset(name for name in (*dir(Tensor), *dir(str), *dir(float)) if not name.endswith("_"))
    | _words("""parameters named_parameters children named_children modules named_modules buffers
        named_buffers state_dict collect_params get_last_lr items keys values get copy most_common astype
        decode head tail describe info value_counts isna isnull notna nunique groupby agg corr drop dropna
        fillna sort_values reset_index set_index to_numpy to_dict to_string to_frame rename merge map isin
        exists is_dir is_file glob rglob iterdir resolve read_text read_bytes convert asnumpy asscalar
        as_in_context transform predict predict_proba inverse_transform score log_prob entropy
        skew kurt duplicated drop_duplicates select_dtypes pivot pivot_table melt nlargest nsmallest query
        memory_usage idxmax idxmin sort_index between notnull len""")
) - _CHANGING_TENSOR
