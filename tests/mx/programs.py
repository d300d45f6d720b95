"""Layers, losses, optimizers and whole programs. MXNet 1.9.1 on Python 3.8 reads this file too.

Each is a function of `mx` that returns arrays, numbers and strings in nested lists.
"""

import json
import os
import tempfile
from functools import partial

import numpy as np

CASES = {}


def program(function):
    CASES[function.__name__] = function
    return function


def draw(mx, seed, *shape):
    return mx.nd.array(np.random.RandomState(seed).randn(*shape))


def classes(mx, count, *shape):
    return mx.nd.array(np.random.RandomState(5).randint(0, count, shape))


def fill(mx, block):
    for i, (_, param) in enumerate(sorted(block.collect_params().items())):
        values = draw(mx, i, *param.shape) * 0.4
        param.set_data(values.abs() + 0.5 if param.name.endswith("var") else values)


def flat(nested):
    return [leaf for each in nested for leaf in flat(each)] if isinstance(nested, (list, tuple)) else [nested]


def state_of(block):
    params = [param for _, param in sorted(block.collect_params().items())]
    return [[p.name, p.data() if p.grad_req == "null" else p.grad()] for p in params]


# ---- layers

IMAGE, STEPS = (2, 4, 6, 6), (3, 2, 4)
LAYERS = {
    "Dense(3, 'tanh')": IMAGE,
    "Dense(3, flatten=False, use_bias=False)": STEPS,
    "Embedding(5, 3)": (2, 3),
    "Flatten()": IMAGE,
    "Dropout(0)": IMAGE,
    "BatchNorm()": IMAGE,
    "BatchNorm(axis=2, center=False, momentum=0.5)": STEPS,
    "BatchNormReLU()": IMAGE,
    "LayerNorm()": STEPS,
    "InstanceNorm()": IMAGE,
    "InstanceNorm(axis=2, scale=True)": STEPS,
    "GroupNorm(2)": IMAGE,
    "Activation('softrelu')": STEPS,
    **dict.fromkeys(["LeakyReLU(0.1)", "PReLU()", "PReLU(in_channels=2)", "ELU(0.5)", "GELU()"], STEPS),
    **dict.fromkeys(["Swish(2)", "HybridLambda('tanh')", "HybridLambda(lambda F, x: F.relu(x) * 2)"], STEPS),
    "Conv1D(3, 2, padding=1)": STEPS,
    "Conv2D(2, (3, 2), 2, 1, groups=2, activation='relu', in_channels=4)": IMAGE,
    "Conv3D(2, 2)": (1, 2, 3, 3, 3),
    "Conv1DTranspose(3, 2, 2)": STEPS,
    "Conv2DTranspose(3, 3, 2, 1, 1)": IMAGE,
    "Conv3DTranspose(1, 2)": (1, 2, 2, 2, 2),
    "ReflectionPad2D(2)": IMAGE,
    "MaxPool2D(3, 2, ceil_mode=True)": IMAGE,
    "AvgPool2D(3, 2, 1, False, 'NCHW', False)": IMAGE,
    "MaxPool1D(3, 2, 0, 'NCW', True)": STEPS,
    **{
        f"{kind}Pool{rank}D()": (2, 2) + (4,) * rank
        for kind in ("Max", "Avg", "GlobalMax", "GlobalAvg")
        for rank in (1, 2, 3)
    },
    "RNN(3)": STEPS,
    "RNN(3, 2, 'tanh', 'NTC')": STEPS,
    "GRU(3, 2)": STEPS,
    "LSTM(3, 2, bidirectional=True)": STEPS,
}


def build(mx, text):
    return eval(text, {**vars(mx.gluon.nn), **vars(mx.gluon.rnn), **vars(mx.gluon.loss)})


def ready_layer(mx, text):
    block, shape = build(mx, text), LAYERS[text]
    x = classes(mx, 5, *shape) if text.startswith("Embedding") else draw(mx, 99, *shape)
    block.initialize()
    block(x)
    fill(mx, block)
    return block, x


def layer(text, mx, hybrid=False):
    block, x = ready_layer(mx, text)
    block.hybridize(hybrid)
    x.attach_grad("null" if text.startswith("Embedding") else "write")
    for _ in range(3):
        with mx.autograd.record():
            out = block(x)
        out.backward(draw(mx, 98, *out.shape))
    return [
        block.name,
        list(block._collect_params_with_prefix()),
        out,
        "Embedding" in text or x.grad,
        state_of(block),
        block(x),
    ]


CASES.update({text: partial(layer, text) for text in LAYERS})

CELLS = [
    "RNNCell(4)",
    "LSTMCell(3)",
    "GRUCell(3)",
    "ResidualCell(GRUCell(4))",
    "ZoneoutCell(RNNCell(3))",
    "BidirectionalCell(LSTMCell(3), GRUCell(2))",
    "SequentialRNNCell()",
    "HybridSequentialRNNCell()",
]


def cell(text, mx):
    block, x, seen = build(mx, text), draw(mx, 99, 2, 3, 4), []
    if "Sequential" in text:
        for inner in ("LSTMCell(3)", "DropoutCell(0)", "GRUCell(2)"):
            block.add(build(mx, inner))
    block.initialize()
    block.unroll(3, x)
    fill(mx, block)
    for options in (
        {},
        {"merge_outputs": True},
        {"merge_outputs": True, "valid_length": mx.nd.array([2, 3])},
    ):
        with mx.autograd.record():
            outputs, states = block.unroll(3, x, **options)
        mx.autograd.backward(flat(outputs))
        seen.append([outputs, states, state_of(block)])
    symbol, _ = block.unroll(3, mx.sym.var("data"), merge_outputs=True)
    return [seen, list(block._collect_params_with_prefix()), symbol.infer_shape(data=x.shape)[1]]


CASES.update({text: partial(cell, text) for text in CELLS})

LOSSES = {
    **dict.fromkeys(["L2Loss()", "L1Loss(2)", "HuberLoss(0.5)", "L2Loss(batch_axis=1)"], "real"),
    **dict.fromkeys(["HingeLoss()", "SquaredHingeLoss(2)", "LogisticLoss()"], "sign"),
    **dict.fromkeys(
        ["SigmoidBCELoss()", "SigmoidBCELoss(True)", "LogisticLoss(label_format='binary')"], "unit"
    ),
    **dict.fromkeys(["SoftmaxCELoss(sparse_label=False)", "KLDivLoss()", "KLDivLoss(False)"], "unit"),
    **dict.fromkeys(["PoissonNLLLoss()", "PoissonNLLLoss(from_logits=False)"], "count"),
    **dict.fromkeys(["SoftmaxCELoss()", "SoftmaxCELoss(from_logits=True, weight=2)"], "class"),
}


def loss(text, mx):
    real, kind = draw(mx, 1, 3, 4), LOSSES[text]
    labels = {"real": real, "sign": real.sign(), "unit": real.sigmoid(), "count": classes(mx, 4, 3, 4) + 1}
    pred, seen = draw(mx, 2, 3, 4).sigmoid(), []
    pred.attach_grad()
    for weights in ([], [draw(mx, 3, 3, 1)], *[[None, draw(mx, 4, 1, 4).abs()]] * ("BCE" in text)):
        with mx.autograd.record():
            out = build(mx, text)(pred, labels.get(kind, classes(mx, 4, 3)), *weights)
        out.backward()
        seen += [out, pred.grad.copy()]
    return seen


CASES.update({text: partial(loss, text) for text in LOSSES})


@program
def losses_of_several_inputs(mx):
    a, b, c = (draw(mx, seed, 3, 4) for seed in range(3))
    loss, labels = mx.gluon.loss, mx.nd.array([[0, 1], [2, -1]])
    return [
        loss.PoissonNLLLoss(compute_full=True)(a, classes(mx, 4, 3, 4) + 1),
        loss.TripletLoss(3)(a, b, c),
        loss.CosineEmbeddingLoss(margin=-0.5)(a, b, mx.nd.array([1, -1, -1])),
        loss.CTCLoss()(draw(mx, 0, 2, 5, 4), labels),
        loss.CTCLoss("TNC")(draw(mx, 0, 5, 2, 4), labels, mx.nd.array([5, 3]), mx.nd.array([1, 1])),
        loss.SoftmaxCELoss(axis=1)(draw(mx, 0, 2, 3, 4), classes(mx, 3, 2, 4)),
    ]


# ---- optimizers

NAMES = """sgd nag signum adam adamax nadam ftml adagrad adadelta rmsprop ftrl dcasgd
lamb"""
OPTIMIZERS = [
    *[(name, {}) for name in NAMES.split()],
    *[(name, {"momentum": 0.8}) for name in ("sgd", "nag")],
    ("signum", {"momentum": 0}),
    ("signum", {"wd_lh": 0.1}),
    ("rmsprop", {"centered": True, "clip_weights": 0.9, "gamma2": 0.5}),
    ("lamb", {"bias_correction": False, "upper_bound": 0.5}),
]


def optimizer(name, settings, mx):
    seen = []
    for more in ({}, {"wd": 0.3, "clip_gradient": 0.4}):
        params = [
            mx.gluon.Parameter(f"p{i}", shape=(2, 3), lr_mult=1 + i, wd_mult=1 - i / 2) for i in range(2)
        ]
        for i, param in enumerate(params):
            param.initialize(mx.init.Constant(draw(mx, i, 2, 3)))
        trainer = mx.gluon.Trainer(params, name, {"learning_rate": 0.05, **settings, **more})
        for step in range(6):
            with mx.autograd.record():
                out = sum(param.data().square() * draw(mx, step, 2, 3) for param in params)
            out.backward()
            trainer.step(3)
        seen += [param.data() for param in params]
    return seen


CASES.update({f"{name} {settings}": partial(optimizer, name, settings) for name, settings in OPTIMIZERS})


@program
def schedulers(mx):
    kinds = mx.lr_scheduler
    made = [
        kinds.FactorScheduler(3, 0.5, 0.1, base_lr=1, warmup_steps=2),
        kinds.MultiFactorScheduler([2, 7], 0.1, base_lr=1),
        kinds.PolyScheduler(10, 1, 3, 0.1, warmup_steps=3, warmup_begin_lr=0.2, warmup_mode="constant"),
        kinds.CosineScheduler(10, 1, 0.1, warmup_steps=4),
    ]
    return [np.array([each(step) for step in range(14)], float) for each in made]


@program
def initializers(mx):
    init, seen = mx.init, []
    for each, shape in [(init.Bilinear(), (1, 2, 4, 4)), (init.LSTMBias(2), (8,)), (init.One(), (2,))]:
        seen.append(mx.nd.zeros(shape))
        each(init.InitDesc("a_weight"), seen[-1])
    mixed = init.Mixed(
        ["a.*", ".*"], [init.Constant(3), init.Load({"arg:b_bias": mx.nd.ones(2) * 5}, init.One())]
    )
    for name in ("a_weight", "a_bias", "b_bias", "b_gamma"):
        seen.append(mx.nd.zeros(2))
        mixed(init.InitDesc(name), seen[-1])
    return [seen, json.loads(init.Xavier("gaussian").dumps()), json.loads(init.MSRAPrelu().dumps())]


@program
def metrics(mx):
    m, seen = mx.metric, []
    of_classes = [
        m.Accuracy(),
        m.TopKAccuracy(2),
        m.CrossEntropy(),
        m.NegativeLogLikelihood(),
        m.Perplexity(0),
    ]
    binary = [kind(average=average) for kind in (m.F1, m.MCC) for average in ("macro", "micro")]
    of_reals = [
        m.MAE(),
        m.MSE(),
        m.RMSE(),
        m.PearsonCorrelation(),
        m.PearsonCorrelation(average="micro"),
        m.Loss(),
    ]
    of_reals += [m.np(lambda label, pred: (label * pred).max(), "peak")]
    for group, count in ((of_classes, 4), (binary, 2), (of_reals, 0)):
        metric = m.create(group)
        for step in range(3):
            pred = draw(mx, step, 9 + step, count or 2).softmax()
            metric.update([classes(mx, count, 9 + step) if count else draw(mx, 7, 9 + step, 2)], [pred])
        seen.append(metric.get())
    metric = m.create("acc")
    for label in (0, 1, 1):
        metric.reset_local()
        metric.update(mx.nd.array([label]), mx.nd.array([[0, 1]]))
    return [seen, metric.get(), metric.get_global(), str(metric)]


# ---- arrays


@program
def forward_where_mxnets_own_gradient_is_wrong(mx):
    x = draw(mx, 0, 1, 2, 5, 5)
    return [mx.gluon.nn.SELU()(x), mx.gluon.nn.AvgPool2D(2, ceil_mode=True)(x), mx.nd.SequenceLast(x), x % 0]


@program
def subscripts(mx):
    x, rows = mx.nd.arange(24).reshape(2, 3, 4), mx.nd.array([1, 0])
    keys = [
        1,
        -1,
        (0, 1, 2),
        np.s_[:, 1],
        np.s_[..., ::-2],
        np.s_[::-1, 1:, None],
        rows,
        [0, 0],
        np.s_[rows, :, rows],
    ]
    seen = [x[key] for key in keys]
    for key in keys:
        y = x.copy()
        y[key] = -x[key]
        y[0, 0] = np.arange(4) + 0.5
        seen.append(y)
    return seen


@program
def views_and_copies(mx):
    seen = []
    makers = "x[1]; x[0:1]; x[:, 1]; x.reshape(-1); x.T; x.detach(); x.flatten(); x.expand_dims(0)"
    makers += "; x.astype('float32')"
    for maker in (
        makers + "; mx.nd.reshape(x, (-1,)); x.slice_axis(0, 0, 1); x.as_in_context(mx.cpu())"
    ).split(";"):
        x = mx.nd.arange(6).reshape(2, 3)
        part = eval(maker.strip())
        x += 10
        seen.append(part)
    return seen


@program
def python_on_arrays(mx):
    x, whole = mx.nd.array([[1, -2], [3, 4]]), mx.nd.array([5, -7], dtype="int32")
    arithmetic = [
        2 - x,
        2 / x,
        2**x,
        x % 3,
        x <= 1,
        x != 3,
        -x,
        abs(x),
        x + x[0],
        whole / 2,
        whole > 0,
        np.float32(2) * x,
    ]
    made = [
        mx.nd.full(2, 3),
        mx.nd.array(np.arange(2)),
        mx.nd.array(whole),
        mx.nd.eye(2),
        mx.nd.arange(3, dtype="int64"),
    ]
    others = [
        mx.nd.maximum(x, 0),
        mx.nd.power(2, x),
        mx.nd.moveaxis(x, 0, 1),
        mx.nd.concatenate([x, x]),
        mx.nd.split_v2(x, 2),
    ]
    target = mx.nd.zeros((2, 2))
    mx.nd.elemwise_add(x, x, out=target)
    return [
        arithmetic,
        made,
        others,
        target,
        repr(x),
        repr(x.sum()),
        x.size,
        len(x),
        str(x.dtype),
        list(x),
        x.max().asscalar(),
    ]


@program
def gradient_rules(mx):
    nd, autograd, seen = mx.nd, mx.autograd, []
    x, y = nd.array([1, 2]), nd.array([3, 4])
    x.attach_grad()
    y.attach_grad("add")
    held = x.grad
    for make in (
        lambda: x * y,
        lambda: nd.BlockGrad(x) * y,
        lambda: x.detach() * y,
        lambda: x[1] * y,
        lambda: (x > 1) * y,
    ):
        with autograd.record():
            out = make()
        out.backward(nd.array([1, 10]))
        seen += [held.copy(), y.grad.copy()]
    with autograd.record():
        slope = autograd.grad(nd.sin(x), [x], create_graph=True)[0]
        with autograd.pause():
            seen += [autograd.is_recording(), autograd.is_training()]
    slope.backward()
    seen += [slope, x.grad.copy()]
    state = nd.ones(2)
    for _ in range(3):  # never detached: MXNet takes a differentiated array for a constant
        with autograd.record():
            state = nd.tanh(state * x)
        state.backward()
        seen.append(x.grad.copy())
    buffer = nd.zeros(2)
    autograd.mark_variables([y], [buffer])
    with autograd.record():
        total = 0
        total += y * y
    total.backward()
    return [seen, buffer]


@program
def function_with_its_own_gradient(mx):
    class Scaled(mx.autograd.Function):
        def forward(self, a, b):
            self.save_for_backward(a)
            return a * b, a + b

        def backward(self, product, total):
            return product * 7, total * self.saved_tensors[0]

    a, b = draw(mx, 0, 3), draw(mx, 1, 3)
    a.attach_grad()
    b.attach_grad()
    with mx.autograd.record():
        product, total = Scaled()(a, b)
        out = product + 2 * total
    out.backward()
    return [out, a.grad, b.grad]


# ---- data


@program
def iterators(mx):
    seen = []
    for handle in ("pad", "discard", "roll_over"):
        for shuffle in (False, True):
            np.random.seed(0)
            batches = mx.io.NDArrayIter(np.arange(7), {"y": np.arange(7) * 2}, 3, shuffle, handle)
            for _ in range(3):
                seen.append([[batch.data, batch.label, batch.pad] for batch in batches])
                batches.reset()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "data.csv")
        np.savetxt(path, np.arange(20).reshape(5, 4), delimiter=",")
        from_file = [
            [b.data[0].copy(), b.pad] for b in mx.io.CSVIter(data_csv=path, data_shape=(2, 2), batch_size=2)
        ]
    return [seen, from_file, str(batches.provide_label), len(list(mx.io.ResizeIter(batches, 5)))]


@program
def loaders(mx):
    data, seen = mx.gluon.data, []
    samples = data.ArrayDataset(mx.nd.arange(10).reshape(5, 2), np.arange(5), list(map(float, range(5))))
    for dataset in (samples, samples.transform_first(lambda x: x * 2), samples.shard(2, 1), samples.take(4)):
        for last in ("keep", "discard", "rollover"):
            np.random.seed(0)
            loader = data.DataLoader(dataset, 2, shuffle=True, last_batch=last)
            seen += [[len(loader), list(loader)] for _ in range(2)]
    grads = [draw(mx, 0, 3), draw(mx, 1, 2, 2)]
    parts = mx.gluon.utils.split_data(mx.nd.arange(7), 3, even_split=False)
    return [seen, samples[1], mx.gluon.utils.clip_global_norm(grads, 1), grads, parts]


@program
def image_transforms(mx):
    t = mx.gluon.data.vision.transforms
    image = (draw(mx, 0, 6, 8, 3).sigmoid() * 255).astype("uint8")
    chain = t.Compose([t.CenterCrop((5, 4)), t.ToTensor(), t.Normalize((0.1, 0.2, 0.3), 0.5)])
    real = t.Cast()(image)
    return [
        chain(image),
        t.Resize((5, 9))(real),
        t.Resize(3, keep_ratio=True)(real),
        t.CropResize(1, 2, 3, 4)(image),
    ]


# ---- whole programs


@program
def names_and_sharing(mx):
    nn = mx.gluon.nn

    class Scale(mx.gluon.HybridBlock):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            with self.name_scope():
                self.table = self.params.get(
                    "table", shape=(2, 0), allow_deferred_init=True, init=mx.init.One()
                )
                self.shift = self.params.get_constant("shift", [[1, 2]])

        def hybrid_forward(self, F, x, table, shift):
            return F.broadcast_add(F.FullyConnected(x, table, num_hidden=2, no_bias=True), shift)

    net = nn.HybridSequential()
    with net.name_scope():
        first = nn.Dense(3, activation="relu")
        net.add(first, nn.Dense(3, params=first.params), Scale(), nn.Dense(1, prefix="out_"))
    net.initialize(mx.init.Constant(0.5))
    out = net(draw(mx, 0, 2, 3))
    symbol = net(mx.sym.var("data"))
    shapes = [[name, param.shape] for name, param in net.collect_params().items()]
    chosen = list(net.collect_params(".*bias").keys())
    return [
        out,
        shapes,
        chosen,
        repr(net[:2]),
        symbol.list_arguments(),
        symbol.get_internals().list_outputs(),
    ]


@program
def gan(mx):
    nn, nd = mx.gluon.nn, mx.nd
    maker, judge = nn.HybridSequential(), nn.HybridSequential()
    maker.add(nn.Conv2DTranspose(2, 4, use_bias=False), nn.BatchNorm(), nn.Activation("tanh"))
    judge.add(nn.Conv2D(3, 3), nn.LeakyReLU(0.2), nn.Dense(1))
    noise, real = draw(mx, 0, 4, 3, 1, 1), draw(mx, 1, 4, 2, 4, 4)
    for net, x in ((maker, noise), (judge, real)):
        net.initialize()
        net(x)
        fill(mx, net)
        net.hybridize()
    steps = [
        mx.gluon.Trainer(n.collect_params(), "adam", {"learning_rate": 0.02, "beta1": 0.5})
        for n in (maker, judge)
    ]
    loss, seen = mx.gluon.loss.SigmoidBCELoss(), []
    for _ in range(4):
        with mx.autograd.record():
            fake = maker(noise)
            judged = loss(judge(real), nd.ones(4)) + loss(judge(fake.detach()), nd.zeros(4))
            judged.backward()
        steps[1].step(4)
        with mx.autograd.record():
            fooled = loss(judge(fake), nd.ones(4))
            fooled.backward()
        steps[0].step(4)
        seen += [judged, fooled]
    return seen


@program
def language_model_on_two_contexts(mx):
    gluon, contexts = mx.gluon, [mx.cpu(0), mx.cpu(1)]

    class Model(gluon.Block):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.encoder = gluon.nn.Embedding(7, 4)
                self.rnn = gluon.rnn.LSTM(4, input_size=4)
                self.decoder = gluon.nn.Dense(7, in_units=4, flatten=False, params=self.encoder.params)

        def forward(self, tokens, state):
            hidden, state = self.rnn(self.encoder(tokens), state)
            return self.decoder(hidden), state

    net = Model()
    net.initialize(ctx=contexts)
    fill(mx, net)
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=1)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"lr_scheduler": schedule, "momentum": 0.5})
    states, text, seen = [net.rnn.begin_state(2, ctx=ctx) for ctx in contexts], classes(mx, 7, 16, 4), []
    for start in range(0, 15, 3):
        x, y = (gluon.utils.split_and_load(text[start + k : start + k + 3], contexts, 1) for k in (0, 1))
        for i, ctx in enumerate(contexts):
            with mx.autograd.record():
                scores, states[i] = net(x[i], [each.detach() for each in states[i]])
                loss = gluon.loss.SoftmaxCELoss(batch_axis=1)(scores, y[i])
            loss.backward()
            gluon.utils.clip_global_norm([p.grad(ctx) for p in net.collect_params().values()], 0.5)
            seen.append(loss)
        trainer.step(4)
    return [seen, trainer.learning_rate, net.encoder.weight.list_data(), str(loss.context)]


@program
def state_that_is_never_detached(mx):
    net, seen = mx.gluon.rnn.LSTM(3, input_size=2), []
    net.initialize()
    fill(mx, net)
    trainer, state = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5}), net.begin_state(2)
    for step in range(3):
        with mx.autograd.record():
            out, state = net(draw(mx, step, 4, 2, 2), state)
        out.backward()
        trainer.step(2)
        seen.append(out)
    return seen


@program
def numpy_arrays(mx):
    xp = mx.np
    x, y = xp.arange(6).reshape(2, 3) - 2, xp.array([[0.5, 2, 3]])
    made = [xp.zeros((1, 2)), xp.ones(2, dtype="int32"), xp.eye(2), xp.linspace(0, 1, 3), xp.full(2, 7.0)]
    made += [xp.array(each) for each in (3, [1, 2], np.arange(2), np.ones(2))]
    names = (
        "abs exp sin tanh square sign ceil sum mean max min prod std argmax cumsum transpose ravel zeros_like"
    )
    single = [getattr(xp, name)(x) for name in names.split()]
    paired = [getattr(xp, name)(x, y) for name in ("add", "maximum", "multiply", "greater", "mod")]
    shaped = [
        xp.concatenate([x, y]),
        xp.stack([x, x], 1),
        xp.split(x, 3, 1),
        xp.tile(y, 2),
        xp.expand_dims(x, 0),
    ]
    others = [
        x.sum(axis=0, keepdims=True),
        x.argmax(axis=1),
        x.dot(y.T),
        x.repeat(2, axis=0),
        xp.linalg.norm(x),
    ]
    others += [
        x[x > 0],
        x == y,
        x * (x > 0),
        2**x,
        xp.where(x > 0, x, -x),
        xp.clip(x, 0, 1),
        x.flatten(),
    ]
    extended = [mx.npx.relu(x), mx.npx.softmax(x), mx.npx.one_hot(y, 4), mx.npx.pick(x, xp.array([2, 0]))]
    return [made, single, paired, shaped, others, extended, repr(x), repr(x.sum()), str(y), f"{x.max():.1f}"]


@program
def gluon_on_numpy_arrays(mx):
    mx.npx.set_np()
    try:
        x, y = mx.np.array(np.random.RandomState(0).randn(6, 3), "float32"), mx.np.arange(6) % 2
        net, seen = mx.gluon.nn.Sequential(), []
        net.add(mx.gluon.nn.Dense(4, activation="tanh"), mx.gluon.nn.Dense(2))
        net.initialize(mx.init.Constant(0.1))
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5})
        for inputs, labels in mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(x, y), 2):
            with mx.autograd.record():
                loss = mx.gluon.loss.SoftmaxCELoss()(net(inputs), labels).mean()
            loss.backward()
            trainer.step(1)
            seen.append(loss)
        return [seen, x[0, 1], repr(net[1].bias.data()[0] > 9)]
    finally:
        mx.npx.reset_np()


@program
def from_scratch(mx):
    nd = mx.nd
    x, y = draw(mx, 0, 8, 3), classes(mx, 2, 8)
    params = [draw(mx, 1, 3, 4), nd.zeros(4), draw(mx, 2, 4, 2)]
    for param in params:
        param.attach_grad()
    for _ in range(4):
        with mx.autograd.record():
            raised = nd.dot(nd.maximum(nd.dot(x, params[0]) + params[1], 0), params[2]).exp()
            loss = -nd.pick(raised / raised.sum(axis=1, keepdims=True), y).log()
        loss.backward()
        for param in params:
            param.grad[:] *= 0.5
            param[:] = param - 0.1 * param.grad / 8
    return [loss, params]


def lenet(mx):
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=3, no_bias=True)
    net = mx.sym.Pooling(
        mx.sym.Activation(mx.sym.BatchNorm(net, fix_gamma=False), "relu"), kernel=(2, 2), stride=(2, 2)
    )
    weight = mx.sym.var("last_weight", lr_mult=0.5)
    return mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.flatten(net), weight, num_hidden=3), name="softmax"
    )


def module(contexts, mx):
    symbol, x, y = lenet(mx), draw(mx, 0, 14, 1, 6, 6), classes(mx, 3, 14)
    shapes = dict(zip(symbol.list_arguments(), symbol.infer_shape(data=(6, 1, 6, 6))[0]))
    start = {name: draw(mx, 3, *shape) / 2 for name, shape in shapes.items() if name.endswith("weight")}
    mod, batches = (
        mx.mod.Module(symbol, context=[mx.cpu(i) for i in range(contexts)]),
        mx.io.NDArrayIter(x, y, 6),
    )
    settings = {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.1}
    mod.fit(batches, num_epoch=3, arg_params=start, allow_missing=True, optimizer_params=settings)
    seen = [
        mod.score(batches, ["acc", "ce"]),
        mod.predict(batches),
        [sorted(each.items()) for each in mod.get_params()],
    ]
    with tempfile.TemporaryDirectory() as folder:
        mod.save_checkpoint(os.path.join(folder, "net"), 3)
        twin = mx.mod.Module.load(os.path.join(folder, "net"), 3, label_names=None)
    twin.bind([("data", (5, 1, 6, 6))], for_training=False)
    twin.forward(mx.io.DataBatch([x[:5]]))
    return [seen, twin.get_outputs(), mod.output_shapes, mod.output_names]


CASES.update({f"module on {count} contexts": partial(module, count) for count in (1, 2)})


@program
def symbols(mx):
    sym, net = mx.sym, lenet(mx)
    a, b = sym.var("a"), sym.var("b", shape=(2, 3))
    with mx.AttrScope(ctx_group="x"), mx.name.Prefix("p_"):
        mixed = sym.Group([2 / (a + b) - 1, (a > 0) * a**2, sym.split(a, 3)[1], -sym.maximum(a, b)])
    composed = sym.FullyConnected(name="late", num_hidden=2)(late_data=a * 2)
    document = json.loads(net.tojson())
    return [
        [net.list_arguments(), net.list_auxiliary_states(), net.get_internals().list_outputs(), repr(net)],
        [
            net.infer_shape(data=(2, 1, 6, 6)),
            [str(t) for group in net.infer_type(data="float64") for t in group],
        ],
        [[node["op"], node["name"], node["inputs"]] for node in document["nodes"]],
        [document["arg_nodes"], document["heads"], net.get_children().list_outputs()],
        [
            mixed.list_outputs(),
            mixed.infer_shape(),
            mixed[0].attr("ctx_group"),
            mixed.name,
            composed.list_arguments(),
        ],
        mixed.eval(mx.cpu(), a=draw(mx, 0, 2, 3), b=draw(mx, 1, 2, 3)),
    ]


@program
def executors(mx):
    a, b = mx.sym.var("a"), mx.sym.var("b")
    arrays, grads = {"a": draw(mx, 0, 3), "b": draw(mx, 1, 3)}, {"a": mx.nd.ones(3), "b": mx.nd.ones(3)}
    executor = mx.sym.Group([a * b, mx.sym.sin(a)]).bind(mx.cpu(), arrays, grads, {"a": "write", "b": "add"})
    held, seen = executor.outputs[0], []
    for training in (True, False, True):
        arrays["a"] += 1
        executor.forward(training)
        executor.backward([mx.nd.ones(3), mx.nd.arange(3)])
        seen += [held.copy(), grads["a"].copy(), grads["b"].copy()]
    net = mx.sym.LinearRegressionOutput(mx.sym.FullyConnected(a, num_hidden=1, name="fc"), b)
    executor = net.simple_bind(mx.cpu(), a=(4, 2))
    for _ in range(4):
        executor.forward(True, a=draw(mx, 2, 4, 2), b=draw(mx, 3, 4))
        executor.backward()
        for name in ("fc_weight", "fc_bias"):
            executor.arg_dict[name] -= 0.1 * executor.grad_dict[name]
    smaller = executor.reshape(a=(1, 2), b=(1,))
    return [seen, executor.arg_arrays[1:3], smaller.forward(a=mx.nd.ones((1, 2)))]


@program
def buckets(mx):
    def generate(length):
        steps = mx.sym.Embedding(mx.sym.var("data"), input_dim=5, output_dim=3, name="embed")
        outputs, _ = mx.gluon.rnn.GRUCell(3, prefix="gru_").unroll(length, steps)
        scores = mx.sym.FullyConnected(outputs[-1], num_hidden=5, name="out")
        return mx.sym.SoftmaxOutput(scores, name="softmax"), ["data"], ["softmax_label"]

    mod, seen = mx.mod.BucketingModule(generate, 4), []
    mod.bind([("data", (2, 4))], [("softmax_label", (2,))])
    mod.init_params()
    mod.set_params({name: draw(mx, 1, *each.shape) for name, each in mod.get_params()[0].items()}, {})
    mod.init_optimizer(optimizer="adam")
    for length in (2, 4, 2, 3):
        described = {"provide_data": [("data", (2, length))], "provide_label": [("softmax_label", (2,))]}
        mod.forward_backward(
            mx.io.DataBatch([classes(mx, 5, 2, length)], [classes(mx, 5, 2)], bucket_key=length, **described)
        )
        mod.update()
        seen.append(mod.get_outputs()[0].copy())
    return [seen, sorted(mod.get_params()[0].items())]


@program
def custom_loss_operator(mx):
    class Softmax(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0].softmax())

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            chances = out_data[0].asnumpy()
            chances[np.arange(len(chances)), in_data[1].asnumpy().astype(int)] -= 1
            self.assign(in_grad[0], req[0], chances)

    @mx.operator.register("own_softmax")
    class SoftmaxProp(mx.operator.CustomOpProp):
        def __init__(self):
            super().__init__(need_top_grad=False)

        def list_arguments(self):
            return ["data", "label"]

        def infer_shape(self, in_shape):
            return [in_shape[0], in_shape[0][:1]], [in_shape[0]], []

        def create_operator(self, ctx, shapes, dtypes):
            return Softmax()

    x, y = draw(mx, 0, 6, 3), classes(mx, 3, 6)
    net = mx.sym.Custom(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3), name="softmax", op_type="own_softmax"
    )
    mod = mx.mod.Module(net)
    mod.fit(mx.io.NDArrayIter(x, y, 3), num_epoch=2, initializer=mx.init.Constant(0.1))
    x.attach_grad()
    with mx.autograd.record():
        out = mx.nd.Custom(x, y, op_type="own_softmax")
    out.backward()
    return [net.list_arguments(), sorted(mod.get_params()[0].items()), out, x.grad]
