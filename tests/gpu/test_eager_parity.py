"""The CPU's tables of ops, functions, layers, optimizers and distributions, run eagerly on a GPU."""

import inspect
import random

import numpy as np
import pytest

import nbdl
from nbdl.core.dispatch import apply
from nbdl.ops import TABLE, views
from tests import test_distributions, test_linalg, test_optimizers
from tests.gpu.placed import On, check, fetched, tensors
from tests.nn import cases, test_layer_families, test_layers, test_random_layers, test_resizing
from tests.parity import with_derivatives
from tests.runtime import test_function_families as families
from tests.runtime import test_functions, test_sampling
from tests.runtime.samples import Samples

pytestmark = pytest.mark.usefixtures("own_kernels")

SIGNS_ARE_ARBITRARY = {"svd", "eigh"}
"""`test_linear_algebra` has these."""


def applying(op):
    def function(*arguments):
        count = len(arguments) - len(op.attrs)
        if op is views.reshape:
            return arguments[0].reshape(arguments[1])
        return apply(op, arguments[:count], arguments[count:])

    return function


@pytest.mark.parametrize("name", sorted(set(TABLE) - {"write", "arange", *SIGNS_ARE_ARBITRARY}))
def test_op(cuda, name):
    function = applying(TABLE[name])
    for i, sample in enumerate(TABLE[name].samples(Samples())):

        def run(t, sample=sample, turned=i % 2):
            return with_derivatives(t, function, tensors(t.place, sample, turned))

        check(run, cuda, what=f"sample {i}")


@pytest.mark.parametrize("dtype", [nbdl.float16, nbdl.bfloat16], ids=str)
def test_ops_on_sixteen_bits(cuda, dtype):
    tried = 0
    for op in TABLE.values():
        for sample in op.samples(Samples()) if op.samples and op.name != "cast" else ():
            if any(type(a) is np.ndarray and a.dtype == np.float32 and a.size > 1 for a in sample):

                def run(t, sample=sample, op=op):
                    given = tensors(t.place, sample)
                    narrow = [a.to(dtype) if getattr(a, "dtype", 0) is nbdl.float32 else a for a in given]
                    out = applying(op)(*narrow)
                    wanted = [a for a in given if getattr(a, "requires_grad", False)]
                    grads = out.requires_grad and t.autograd.grad(out.sum(), wanted, materialize_grads=True)
                    return str(out.dtype), out.float(), grads

                check(run, cuda, nbdl.finfo(dtype).eps * 2e5, what=op.name)
                tried += 1
                break
    assert tried > 60


EXPRESSIONS = test_functions.CASES + families.expressions(
    families.NATIVE, families.WITH_NUMPY, families.READING_VALUES
)
ON_THE_CPU = ("Tensor", "typename", "frombuffer", "from_numpy", ".numpy()", ".cpu()", ".type(", ".is_cpu")


@pytest.mark.parametrize("expression", [e for e in EXPRESSIONS if not any(w in e for w in ON_THE_CPU)])
def test_expression(cuda, expression):
    def run(t):
        function, arrays = test_functions.evaluator(t, expression)
        inputs = tensors(t.place, arrays, len(expression) % 2 and "view(" not in expression)
        return families.with_gradients(t, [function(*inputs)], inputs)

    check(run, cuda)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_mistakes_raise_what_they_do_on_the_cpu_and_leave_the_gpu_usable(cuda):
    for expression in families.expressions(test_functions.MISTAKES, families.MISTAKES):
        raised = []
        for t in On(cuda), On("cpu"):
            function, arrays = test_functions.evaluator(t, expression)
            with pytest.raises(Exception) as failure:
                function(*tensors(t.place, arrays, grad=False))
            raised.append((failure.type, failure.value.summary, failure.value.sites[0].filename))
        assert raised[0] == raised[1], expression
    assert nbdl.ones(3, device=cuda).sum().item() == 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_values(cuda, dtype):
    array = np.array(test_functions.EXTREMES + [-value for value in test_functions.EXTREMES], dtype)
    array = array[~((array != 0) & (abs(array) < np.finfo(dtype).tiny))]  # CuPy flushes these to zero
    for name in [
        "exp",
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "rsqrt",
        "tanh",
        "erf",
        "sigmoid",
        "relu",
        "sin",
        "cos",
        "sign",
        "floor",
        "round",
        "lgamma",
    ]:
        got, want = (getattr(nbdl, name)(nbdl.tensor(array, device=at)).cpu() for at in (cuda, "cpu"))
        np.testing.assert_allclose(got, want, rtol=4e-6, atol=2e-38, err_msg=name)


@pytest.mark.parametrize("name", test_linalg.CASES)
def test_linear_algebra(cuda, name):
    function, *arrays = test_linalg.CASES[name]

    def run(t):
        return with_derivatives(t, lambda *given: function(t, *given), tensors(t.place, arrays))

    check(run, cuda, slack=1e4)


@pytest.mark.parametrize("name", ["inv", "cholesky", "svd", "pinv"])
def test_a_matrix_that_fails_is_named(cuda, name):
    batch = nbdl.stack([nbdl.eye(2), nbdl.zeros(2, 2) / (name in ("inv", "cholesky"))]).to(cuda)
    with pytest.raises(nbdl.linalg.LinAlgError, match=r"matrix \[1\] of the batch|non-finite"):
        getattr(nbdl.linalg, name)(batch)


def check_layer(device, source, arguments):
    def run(t):
        nbdl.manual_seed(0)
        names = cases.scope(t)
        names["Transformer"] = type("Transformer", (nbdl.nn.Transformer,), {})
        names["Transformer"].generate_square_subsequent_mask = lambda size: (
            nbdl.nn.Transformer.generate_square_subsequent_mask(size, t.place)
        )
        layer, results = eval(source, cases.scope(nbdl)).double().to(t.place), []
        if source.startswith(("Lazy", "Fractional", "RReLU")):  # they draw numbers, which differ by device
            return [
                list(each.shape) for each in cases.flattened(eval(f"f({arguments})", names, {"f": layer}))
            ]
        for training in (True, False):
            output = eval(f"layer({arguments})", {**names, "layer": layer.train(training)})
            if isinstance(output, tuple) and hasattr(packed := output[0], "batch_sizes"):
                assert packed.batch_sizes.is_cpu
                output = (nbdl.nn.utils.rnn.pad_packed_sequence(packed)[0], *output[1:])
            trained = [each for each in layer.parameters() if each.requires_grad]
            results.append(cases.with_gradients(t, output, names["leaves"] + trained))
            results.append([each.clone() for each in layer.state_dict().values()])
        return results

    check(run, device, slack=1e3, what=f"{source}({arguments})")


@pytest.mark.parametrize(("source", "arguments"), test_layer_families.LAYERS, ids=lambda text: text[:40])
def test_layer(cuda, source, arguments):
    check_layer(cuda, source, arguments)


def test_plain_layers(cuda):
    for source in test_layers.LAYERS:
        check_layer(cuda, source, "x(5, 3)")


@pytest.mark.parametrize("family", test_random_layers.FAMILIES, ids=lambda family: family.__name__)
def test_layers_with_random_settings(cuda, family):
    r = random.Random(0)
    for case in (family(r) for _ in range(10)):
        try:
            test_random_layers.run(nbdl, *case)
        except RuntimeError:
            continue
        check_layer(cuda, *case)


def test_resizing_and_sampling(cuda):
    sources = [
        f"F.interpolate(x(1, 2, *[4] * {rank}), [7] * {rank}, mode={mode!r}, **{options})"
        for mode, rank, options in test_resizing.MODES
    ]
    sources += [
        f"F.grid_sample(x(1, 2, 4, 5), F.affine_grid(x(1, 2, 3), (1, 2, 3, 3)), {mode!r}, {padding!r})"
        for mode, padding in [("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection")]
    ]
    for source in sources:

        def run(t, source=source):
            names = cases.scope(t)
            return cases.with_gradients(t, eval(source, names), names["leaves"])

        check(run, cuda, 100, what=source)


def test_every_layer_can_be_made_on_the_gpu(cuda):
    made = 0
    for source, _ in test_layer_families.LAYERS:
        if nbdl.nn.Module.state_dict(eval(source, cases.scope(nbdl))) and "device" in str(
            inspect.signature(getattr(nbdl.nn, source.partition("(")[0], len))
        ):
            layer = eval(
                f"{source[:-1]}, device=cuda)".replace("(, ", "("), {**cases.scope(nbdl), "cuda": cuda}
            )
            assert {each.device for each in (*layer.parameters(), *layer.buffers())} == {cuda}, source
            made += 1
    assert made > 20


@pytest.mark.parametrize(("name", "options"), [*test_optimizers.CASES, ("LBFGS", {"max_iter": 3})], ids=str)
def test_optimizer(cuda, name, options):
    def trainer(t):
        nbdl.manual_seed(0)
        model = nbdl.nn.Linear(5, 3).double().to(t.place)
        return model, getattr(nbdl.optim, name)(model.parameters(), **{"lr": 0.05, **options})

    def run(t):
        (model, optimizer), x = trainer(t), t.linspace(-1, 2, 20, dtype=t.float64).view(4, 5)

        def closure():
            optimizer.zero_grad()
            (loss := model(x).tanh().square().sum()).backward()
            nbdl.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            return loss

        for step in range(4):
            optimizer.step(closure)
            if step == 1:
                saved = model.state_dict(), optimizer.state_dict()
                model, optimizer = trainer(t)
                model.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
        return list(model.parameters())

    check(run, cuda, slack=1e3)


@pytest.mark.parametrize("case", [each for each in test_distributions.CASES if "(0." not in each])
def test_distribution(cuda, case):
    def built(t):
        given = test_distributions.parameters(t)
        return given, test_distributions.build(t, case, given)

    drawn = built(nbdl)[1].sample((4,))
    questions = [each for each in test_distributions.QUESTIONS.split() if "sample" not in each]

    def run(t):
        given, d = built(t)
        return [test_distributions.outcome(t, each, d, given, v=drawn.to(t.place)) for each in questions]

    check(run, cuda, slack=1e3)
    d = built(On(cuda))[1]
    sample = d.rsample((4,)) if d.has_rsample else d.sample((4,))
    assert (sample.device, sample.shape, sample.dtype) == (cuda, drawn.shape, drawn.dtype)
    assert d.support.check(sample).all()


@pytest.mark.parametrize("name", [*test_sampling.WITHOUT_READING, *test_sampling.READING])
def test_draws_repeat_with_a_seed_and_leave_the_cpus_stream_alone(cuda, name):
    function = {**test_sampling.WITHOUT_READING, **test_sampling.READING}[name]
    runs = []
    for t in On(cuda), On(cuda), On("cpu"):
        nbdl.manual_seed(3)
        runs.append(fetched(function(t)))
        if t.place == cuda and name != "normal":
            assert nbdl.equal(nbdl.get_rng_state(), nbdl.manual_seed(3).get_state())
    for first, again, on_cpu in zip(*runs, strict=True):
        assert nbdl.equal(first, again) and (first.shape, first.dtype) == (on_cpu.shape, on_cpu.dtype)


@pytest.mark.parametrize(
    "draw",
    [
        "t.rand(n)",
        "t.randn(n)",
        "t.randn(n, dtype=t.bfloat16)",
        "t.rand(n, dtype=t.float16)",
        "t.randint(-3, 9, (n,))",
        "t.randperm(n)[: n // 2]",
        "t.empty(n).exponential_(2)",
        "t.empty(n).geometric_(0.3)",
        "t.empty(n).log_normal_()",
        "t.nn.init.trunc_normal_(t.empty(n))",
        "t.bernoulli(t.full((n,), 0.2))",
        "t.multinomial(t.arange(5.0), n, True)",
        "t.nn.functional.dropout(t.ones(n), 0.25)",
    ],
)
def test_draws_have_the_cpus_distribution(cuda, draw):
    nbdl.manual_seed(0)
    a, b = (np.sort(fetched(eval(draw, {"t": On(at), "n": 8000})).double()) for at in (cuda, "cpu"))
    gaps = np.searchsorted(a, b, "right") - np.searchsorted(b, b, "right")
    assert abs(gaps).max() / len(a) < 0.04  # Kolmogorov and Smirnov's test, at about one in 100,000
