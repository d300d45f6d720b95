"""Calls of every operator. MXNet 1.9.1 on Python 3.8 reads this file too."""

import numpy as np

RANDOM = np.random.RandomState(0)
CALLS = []


def any_(*shape):
    return RANDOM.randn(*shape).astype("float32")


def unit(*shape):
    return RANDOM.uniform(0.1, 0.9, shape).astype("float32")


def whole(high, *shape):
    return RANDOM.randint(0, high, shape).astype("float32")


def given(*values, dtype="float32"):
    return np.array(values, dtype)


def case(names, *inputs, **attrs):
    CALLS.extend((name, inputs, attrs) for name in names.split())


X, IMAGE, HALVES = any_(2, 3, 4), any_(2, 4, 7, 6), given(-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 0.3)
INTS = given(-7, 7, 3, 0, dtype="int32")

case("abs arcsinh arctan cbrt rcbrt cos cosh degrees erf exp expm1 gamma gammaln negative radians", X)
case("reciprocal relu sigmoid sin sinh softsign square tan tanh identity BlockGrad zeros_like ones_like", X)
case("Flatten shape_array size_array make_loss MakeLoss hard_sigmoid squeeze transpose cumsum", X)
case("arccos arcsin arctanh erfinv log log10 log1p log2 rsqrt sqrt", unit(2, 3))
case("arccosh", unit(2, 3) + 1)
case("ceil fix floor rint round sign trunc logical_not abs relu", HALVES)
case("abs negative square sum max", INTS)
case("Cast", HALVES, dtype="int32")
case("Cast", X, dtype="float64")
case("cast_storage", X, stype="default")
case("clip", HALVES, a_min=-0.5, a_max=1)
case("smooth_l1", X, scalar=1.5)
case("add_n", X, any_(2, 3, 4), X)
case("where", whole(2, 2, 3, 4), X, any_(2, 3, 4))
case("where", given(1, 0), X, any_(2, 3, 4))

for name in [
    "mod",
    "power",
    "maximum",
    "minimum",
    "hypot",
    "equal",
    "not_equal",
    "greater",
    "greater_equal",
    "lesser",
    "lesser_equal",
]:
    case(f"broadcast_{name}", whole(4, 2, 1, 3) + 1, whole(4, 4, 1) + 1)
    case(f"_{name}", whole(3, 6) + 1, whole(3, 6) + 1)
    case(f"_{name}_scalar", whole(4, 6) + 1, scalar=2)
for name in ("and", "or", "xor"):
    case(f"broadcast_logical_{name} _logical_{name}", whole(3, 8), whole(2, 8))
    case(f"_logical_{name}_scalar", whole(3, 8), scalar=1)
case("broadcast_add broadcast_sub broadcast_mul broadcast_div", any_(2, 1, 3), unit(4, 1))
case("elemwise_add elemwise_sub elemwise_mul elemwise_div", X, unit(2, 3, 4))
case("broadcast_div broadcast_mod broadcast_greater", INTS, given(2, -2, 2, 5, dtype="int32"))
case("broadcast_mod", given(-7, 7, 3), given(2, -2, 2))
case("_plus_scalar _minus_scalar _rminus_scalar _mul_scalar _div_scalar _rdiv_scalar", X, scalar=1.5)
case("_rmod_scalar _rpower_scalar", unit(5), scalar=2.5)
case("_mul_scalar _div_scalar", INTS, scalar=2.5)

REDUCTIONS = "sum mean prod nansum nanprod max min"
case(REDUCTIONS, X)
case(REDUCTIONS, X, axis=(0, -1), keepdims=True)
case(REDUCTIONS, X, axis=1, exclude=True)
case("mean", any_(3), axis=0, exclude=True)
case("max min", whole(2, 3, 4), axis=1)
case("nansum nanprod", given(2, np.nan, 3))
case("norm argmax argmin", X)
case("norm argmax argmin", X, axis=1, keepdims=True)
case("norm", X, ord=1, axis=(1, 2))
case("moments", X, axes=(0, 2))
case("argmax_channel", any_(3, 4))
case("cumsum sort argsort", X, axis=1)
case("sort argsort", whole(3, 2, 5), axis=-1, is_ascend=False)
case("argsort", X, axis=None)
for kind in ("indices", "value", "mask", "both"):
    case("topk", X, k=2, ret_typ=kind, axis=1)
case("topk", X, is_ascend=True, dtype="int32")

for shape in [
    (4, 0, 2, -1)[1:],
    (-1,),
    (2, -2),
    (-3, 4),
    (0, -3),
    (-4, 1, 2, -2),
    (0, 0, -4, -1, 2),
    (6, 1, -1),
]:
    case("Reshape", X, shape=shape)
case("Reshape", X, shape=(-1, 0), reverse=True)
case("reshape_like", X, any_(6, 4))
case("reshape_like", X, any_(5, 2, 2), lhs_begin=2, lhs_end=3, rhs_begin=1, rhs_end=3)
case("expand_dims reverse", X, axis=2)
case("squeeze", any_(1, 3, 1), axis=2)
case("squeeze", any_(1, 1))
case("transpose", X, axes=(1, 0, 2))
case("SwapAxis", X, dim1=0, dim2=2)
case("broadcast_to", any_(2, 1, 1), shape=(0, 3, 2))
case("broadcast_axis", any_(1, 3, 1), axis=(0, 2), size=(2, 4))
case("broadcast_like", any_(2, 1, 1), X)
case("broadcast_like", any_(1, 3, 4), X, lhs_axes=(0,), rhs_axes=(2,))
case("tile", any_(2, 3), reps=(2, 1, 2))
case("repeat", X, repeats=2)
case("repeat", X, repeats=3, axis=1)
case("Concat", X, any_(2, 1, 4))
case("_rnn_param_concat", any_(3), any_(2), dim=0)
case("stack", X, X + 1, axis=-1)
case("SliceChannel", X, num_outputs=3, squeeze_axis=True)
case("SliceChannel", X, num_outputs=2, axis=2)
case("SliceChannel", X, num_outputs=1)
case("_split_v2", X, indices=(0, 1, 3), axis=2)
case("slice", X, begin=(None, 1), end=(1, None))
case("slice", X, begin=(0, None, 3), end=(2, None, 0), step=(1, -1, -2))
case("slice_axis", X, axis=-1, begin=-3, end=None)
case("slice_like", X, any_(1, 2, 9), axes=(0, 1))
case("Crop", IMAGE, any_(1, 1, 3, 3), offset=(1, 2))
case("Crop", IMAGE, h_w=(4, 3), center_crop=True)
for mode in ("constant", "edge", "reflect"):
    case("Pad", IMAGE, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=2)
case("depth_to_space", any_(1, 8, 2, 3), block_size=2)
case("space_to_depth", any_(1, 2, 4, 6), block_size=2)
case("diag", any_(3), k=1)
case("diag", X, k=-1, axis1=1, axis2=2)

for mode in ("clip", "wrap"):
    case("take", X, given([-1, 1], [5, 1]), axis=1, mode=mode)
    case("pick", X, whole(6, 2, 4) - 1, axis=1, mode=mode)
case("pick", any_(3, 4), whole(4, 3, 1), keepdims=True)
case("batch_take", any_(3, 4), given(0, 3, 1, dtype="int32"))
case("one_hot", given([0, 2], [-1, 3]), depth=3)
case("one_hot", given(1, 0), depth=2, on_value=5, off_value=-1, dtype="int32")
case("Embedding", given([0, 3.9], [3, 9]), any_(5, 2), input_dim=5, output_dim=2)
case("gather_nd", X, given([1, 0, 1], [2, 2, 2]))
case("scatter_nd", any_(2), given([1, 0], [2, 1]), shape=(2, 3))
case("ravel_multi_index", given([1, 0], [2, 3]), shape=(2, 4))
case("unravel_index", given(5, 11), shape=(2, 2, 3))

case("dot", any_(3), any_(3))
case("dot", X, any_(4, 2, 2))
case("dot", any_(2, 3), any_(3))
case("dot", X, any_(5, 2), transpose_a=True, transpose_b=True)
case("batch_dot", X, any_(2, 4, 5))
case("batch_dot linalg_gemm2", X, any_(2, 5, 3), transpose_a=True, transpose_b=True)
case("khatri_rao", any_(2, 3), any_(4, 3))
SQUARE = np.tril(unit(2, 3, 3)) + np.eye(3, dtype="float32")
case("linalg_gemm", X, any_(2, 4, 2), any_(2, 3, 2), alpha=2, beta=0.5)
case("linalg_syrk", X, transpose=True, alpha=2)
case("linalg_trmm linalg_trsm", SQUARE, X, transpose=True, alpha=2)
case("linalg_trmm linalg_trsm", SQUARE, any_(2, 4, 3), rightside=True)
case("linalg_potrf", SQUARE @ SQUARE.transpose(0, 2, 1))
case("linalg_potri linalg_inverse linalg_det linalg_slogdet linalg_sumlogdiag linalg_extractdiag", SQUARE)
case("linalg_makediag", any_(2, 3), offset=1)

case("FullyConnected", X, any_(5, 12), any_(5), num_hidden=5)
case("FullyConnected", X, any_(5, 4), num_hidden=5, no_bias=True, flatten=False)
for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
    case("Activation", X * 9, act_type=kind)
for kind in ("leaky", "elu", "gelu"):
    case("LeakyReLU", X, act_type=kind)
case("LeakyReLU", X, unit(3), act_type="prelu")
case("softmax log_softmax softmin L2Normalization", X)
case("SoftmaxActivation", X[0])
case("softmax log_softmax softmin", X, axis=1, temperature=2)
case("softmax", X, given([1, 4, 2], [0, 3, 3], dtype="int32"), use_length=True)
case("SoftmaxActivation L2Normalization", X, mode="channel")
case("L2Normalization", X, mode="spatial")
case("softmax_cross_entropy", any_(3, 4), whole(4, 3))
case("Dropout", X, p=0)
case("BatchNorm", IMAGE, any_(4), any_(4), any_(4), unit(4))
case("BatchNorm", X, any_(4), any_(4), any_(4), unit(4), axis=-1, fix_gamma=False, momentum=0.5)
case("BatchNorm", any_(5, 4), any_(4), any_(4), any_(4), unit(4), fix_gamma=False)
case("BatchNorm", IMAGE, any_(4), any_(4), any_(4), unit(4), fix_gamma=False, use_global_stats=True)
case("LayerNorm", X, any_(4), any_(4))
case("LayerNorm", X, any_(3), any_(3), axis=1)
case("InstanceNorm", X, any_(3), any_(3))
case("GroupNorm", IMAGE, any_(2), any_(2), num_groups=2)
case("LRN", IMAGE, nsize=3, alpha=0.5)

case("Convolution", IMAGE, any_(3, 4, 3, 2), any_(3), kernel=(3, 2), num_filter=3, stride=(2, 1), pad=(1, 0))
case(
    "Convolution",
    IMAGE,
    any_(2, 2, 2, 2),
    kernel=(2, 2),
    num_filter=2,
    num_group=2,
    dilate=(2, 1),
    no_bias=True,
)
case("Convolution", X, any_(2, 3, 2), any_(2), kernel=(2,), num_filter=2)
case("Convolution", any_(1, 2, 3, 4, 4), any_(2, 2, 2, 2, 2), any_(2), kernel=(2, 2, 2), num_filter=2)
case(
    "Deconvolution",
    IMAGE,
    any_(4, 2, 3, 3),
    kernel=(3, 3),
    num_filter=2,
    stride=(2, 2),
    pad=(1, 1),
    adj=(1, 0),
)
case(
    "Deconvolution",
    IMAGE,
    any_(4, 1, 4, 4),
    kernel=(4, 4),
    num_filter=1,
    stride=(2, 2),
    pad=(1, 1),
    target_shape=(14, 12),
)
case("Deconvolution", X, any_(3, 2, 2), any_(2), kernel=(2,), num_filter=2, no_bias=False)
for kind in ("max", "avg", "sum"):
    case("Pooling", IMAGE, kernel=(2, 2), pool_type=kind)
    case("Pooling", IMAGE, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type=kind)
    case(
        "Pooling", IMAGE, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type=kind, pooling_convention="full"
    )
    case("Pooling", IMAGE, global_pool=True, pool_type=kind)
    case("Pooling", IMAGE, kernel=(2, 2), stride=(2, 2), pool_type=kind, layout="NHWC")
case("Pooling", IMAGE, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False)
case("Pooling", unit(2, 2, 4, 4), kernel=(2, 2), pool_type="lp", p_value=2)
case("Pooling", IMAGE, kernel=(3, 3), stride=(3, 2), pooling_convention="full")
case("UpSampling", IMAGE, scale=2, sample_type="nearest")
case("UpSampling", any_(1, 2, 3, 3), any_(2, 1, 4, 4), scale=2, sample_type="bilinear", num_filter=2)
case("GridGenerator", any_(2, 6), transform_type="affine", target_shape=(3, 4))
case("GridGenerator", any_(1, 2, 3, 4), transform_type="warp")
case("BilinearSampler", IMAGE, any_(2, 2, 3, 3) / 2)
case(
    "SpatialTransformer",
    IMAGE,
    any_(2, 6) / 4,
    target_shape=(3, 4),
    transform_type="affine",
    sampler_type="bilinear",
)
case("im2col", IMAGE, kernel=(2, 3), stride=(2, 1), pad=(1, 0))
case("col2im", any_(1, 8, 6), output_size=(3, 4), kernel=(2, 2))

for normalization in ("null", "batch", "valid"):
    options = dict(normalization=normalization, use_ignore=True, ignore_label=1, grad_scale=2)
    case("SoftmaxOutput", any_(4, 3), given(0, 1, 2, 2), **options)
    case("SoftmaxOutput", X, whole(3, 2, 4), multi_output=True, **options)
    case("SoftmaxOutput", X, whole(4, 2, 3), preserve_shape=True, **options)
    case("MakeLoss", X, normalization=normalization, grad_scale=3, valid_thresh=0.2)
case("SoftmaxOutput", any_(2, 4), whole(4, 2), smooth_alpha=0.2)
case("SoftmaxOutput", any_(4, 3), unit(4, 3))
case(
    "LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput",
    any_(4, 3),
    unit(4, 3),
    grad_scale=2,
)
case("LinearRegressionOutput", any_(4, 1), any_(4))
case("SVMOutput", any_(4, 3), whole(3, 4), margin=0.7, regularization_coefficient=2)
case("SVMOutput", any_(4, 3), whole(3, 4), use_linear=True)

STEPS = any_(4, 2, 3)
case("SequenceMask SequenceReverse", STEPS)
case("SequenceMask SequenceLast SequenceReverse", STEPS, given(2, 4), use_sequence_length=True)
case("SequenceMask", X, given(1, 2), use_sequence_length=True, axis=1, value=-3)
case("SequenceLast", X, given(1, 2), use_sequence_length=True, axis=1)
for mode, gates in (("rnn_relu", 1), ("rnn_tanh", 1), ("gru", 3), ("lstm", 4)):
    states = [any_(4, 2, 2) for _ in range(1 + (mode == "lstm"))]
    settings = dict(state_size=2, num_layers=2, bidirectional=True, mode=mode, state_outputs=True)
    case("RNN", STEPS, any_(gates * 60) / 2, *states, **settings)
case("CTCLoss", any_(5, 2, 4), given([1, 2, 0], [3, 3, 1]))
case(
    "CTCLoss",
    any_(5, 2, 4),
    given([0, 2, -1], [1, -1, -1]),
    given(5, 3),
    use_data_lengths=True,
    blank_label="last",
)

case("_zeros _ones", shape=(2, 3), dtype="int32")
case("_full", shape=(2,), value=2.5)
case("_arange", start=1, stop=4, step=1.5, repeat=2)
case("_linspace", start=0, stop=1, num=4, endpoint=False)
case("_eye", N=2, M=3, k=1)

FORWARD_ONLY = (
    "khatri_rao scatter_nd batch_take shape_array size_array ravel_multi_index unravel_index argmax_channel"
)
"""MXNet has no gradient for these."""


def function(space, name):
    return getattr(space._internal if name.startswith("_") else space, name)


def listed(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def on_arrays(mx, name, inputs, attrs, through=None):
    """The results, the inputs as they are afterwards, and their gradients."""
    arrays = [mx.nd.array(each, dtype=each.dtype) for each in inputs]
    trained = [each for each in arrays[: 3 if name == "BatchNorm" else None] if each.dtype == np.float32]
    trained = {"Embedding": trained[1:], "softmax_cross_entropy": trained[:1]}.get(name, trained)
    trained = [] if name in FORWARD_ONLY.split() else trained
    for each in trained:
        each.attach_grad()
    with mx.autograd.record():
        outputs = listed((through or function(mx.nd, name))(*arrays, **attrs))
    heads = [each for each in outputs if np.dtype(each.dtype).kind == "f"]
    if not trained or not heads:
        return outputs
    weights = [np.cos(np.arange(each.size)).reshape(each.shape) for each in heads]
    mx.autograd.backward(heads, [mx.nd.array(w, dtype=each.dtype) for w, each in zip(weights, heads)])
    return outputs + [each.grad for each in trained] + (arrays[3:] if name == "BatchNorm" else [])


def as_symbol(mx, name, inputs, attrs):
    return function(mx.sym, name)(*[mx.sym.var(f"x{i}") for i in range(len(inputs))], name="op", **attrs)


def run(mx, name, inputs, attrs):
    symbol = as_symbol(mx, name, inputs, attrs)
    shapes = symbol.infer_shape(**{f"x{i}": each.shape for i, each in enumerate(inputs)})[1]
    return [on_arrays(mx, name, inputs, attrs), symbol.list_outputs(), shapes]


CASES = {}
for call in CALLS:
    label = " ".join(
        [call[0], *(f"{k}={v}" for k, v in call[2].items()), *(str(each.shape) for each in call[1])]
    )
    CASES[label + "'" * sum(key.rstrip("'") == label for key in CASES)] = call
