"""What a script keeps and drops. Each is run, and must print what its notebook prints."""

import random

import pytest

from nbdl.export.cells import ExportError
from tests.export.notebooks import MODEL, REPORT, SETUP, TRAIN, export, final, run_cells, run_script, tagged

PLT = "import matplotlib.pyplot as plt"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


def check(folder, *cells):
    script = export(*cells)
    assert final(run_script(script.text, folder)) == final(run_cells(*cells)), script.text
    return script.text


CHANGES = {
    "in place": ["x.mul_(2)"],
    "augmented": ["x += 1"],
    "item": ["x[0] = 5"],
    "view": ["v = x.view(-1)", "v[3:9] = 0"],
    "numpy": ["a = x.numpy()", "a *= 3"],
    "unpacked": ["first, second = x, y", "second.add_(1)"],
    "container": ["both = {'x': x}", "both['x'].zero_()"],
    "appended": ["held = []", "held.append(x)", "for t in held:\n    t.sub_(1)"],
    "argument": ["def spoil(t):\n    t[1] = 2", "spoil(x)"],
    "global": ["def again():\n    global y\n    y = y * 2", "again()"],
    "closure": ["def make(t):\n    return lambda: t.add_(1)", "bump = make(x)", "bump()"],
    "method": [
        "class Box:\n    def __init__(s, t): s.t = t\n    def go(s): s.t.mul_(3)",
        "b = Box(x)",
        "b.go()",
    ],
    "out": ["torch.add(x, 1, out=x)"],
    "inplace": ["nn.functional.relu(x, inplace=True)"],
    "inplace layer": ["act = nn.ReLU(inplace=True)", "act(x)"],
    "eval": ["model.eval()"],
    "init": ["nn.init.zeros_(model[0].weight)"],
    "layer alias": ["last = model[2]", "last.bias.data.fill_(3)"],
    "apply": ["def reset(m):\n    if hasattr(m, 'bias'): m.bias.data.zero_()", "model.apply(reset)"],
    "frozen": ["for p in model[0].parameters():\n    p.requires_grad = False"],
    "rate": ["group = optimizer.param_groups[0]", "group['lr'] = 0.01"],
    "scheduler": ["s = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda e: 0.1)"],
    "hook": ["k = 2", "model[0].register_forward_hook(lambda m, i, o: o * k)", "k = 3"],
    "draw": ["unused = torch.rand(3)"],
    "dropout": ["model(x).shape"],
    "other model": ["old = nn.Linear(4, 4)"],
    "loader": ["loader = torch.utils.data.DataLoader(x, 4, True)", "peek = next(iter(loader))"],
    "iterator": ["it = iter([1.0, 2.0, 3.0])", "next(it)", "x = x * next(it)"],
    "generator": [
        "g = torch.Generator().manual_seed(1)",
        "torch.rand(2, generator=g)",
        "x = torch.rand(16, 4, generator=g)",
    ],
    "numpy stream": ["import numpy as np\nnp.random.seed(1)", "np.random.rand()", "x = x * np.random.rand()"],
    "shuffled": [
        "import random\nrandom.seed(2)\norder = list(range(16))",
        "random.shuffle(order)",
        "x = x[order]",
    ],
    "branch": ["scale = 2", "if len(x) > 100:\n    scale = 3", "x = x * scale"],
    "empty loop": ["scale = 2", "for i in []:\n    scale = 3", "x = x * scale"],
    "walrus": ["print(n := 3)", "x = x * n"],
    "file": ["torch.save(x * 2, 'x.pt')", "x = torch.load('x.pt')"],
    "by name": ["hidden = 4", "x = x * eval('hidden')"],
    "shadowed builtin": ["max = max(1, 2)", "x = x * max"],
    "redefined": ["def f(): return 2", "x = x * f()", "def f(): return 3", "x = x * f()"],
    "default": ["k = 2", "def f(a=k): return a", "k = 5", "x = x * f()"],
    "class body": ["k = 2", "class C:\n    k = k", "x = x * C.k"],
    "annotated": ["k: float = 2.0", "def f(): return k", "x = x * f()"],
    "rebound import": ["from math import e", "e = e / 2", "x = x * e"],
    "star": ["from math import *", "x = x * pi"],
    "text": ['words = """a\n  b\n\nc"""', "x = x * len(words)"],
    "own main": [
        "args = 3",
        "def main(): return args",
        "def parse_args(): return 2",
        "x = x * main() * parse_args()",
    ],
    "gradient first": ["((model(x) - y) ** 2).mean().backward()", "optimizer.step()"],
    "pylab": ["from pylab import *", "scale = zeros(2)\nscale[0] = 3\nplot(scale)", "x = x * scale[0]"],
    "function's attribute": ["def f(): return f.k", "f.k = 3", "x = x * f()"],
    "cache": [
        "import functools\n@functools.cache\ndef r(): return torch.rand(1)",
        "r()",
        "torch.manual_seed(1)",
        "x = x * r()",
    ],
    "added method": ["class A: pass", "def g(s): x.mul_(K)\nsetattr(A, 'g', g)", "K = 4", "A().g()"],
    "kept figure": [
        PLT,
        "class T:\n    def __init__(s):\n        s.fig, s.ax = plt.subplots()\n        s.ax.plot(x.add_(1))",
        "T()",
    ],
    "plotted draw": [PLT, "plt.hist(torch.randn(5).numpy())"],
    "plotting function": [PLT, "def show():\n    model.eval()\n    plt.plot(model(x).detach())", "show()"],
}


@pytest.mark.parametrize("name", CHANGES)
def test_whatever_changes_the_result_stays(name, tmp_path):
    cells = [SETUP, MODEL, *CHANGES[name], TRAIN, REPORT]
    assert final(run_cells(*cells)) != final(run_cells(SETUP, MODEL, TRAIN, REPORT))
    assert "plt" not in check(tmp_path, *cells)


def test_random_notebooks_give_the_same_loss(tmp_path):
    choose = random.Random(0)
    reseed = ["torch.manual_seed(3)"]
    for _ in range(12):
        parts = choose.sample([*CHANGES.values(), *[reseed, [MODEL], [TRAIN]] * 6], 7)
        check(tmp_path, SETUP, MODEL, *(cell for part in parts for cell in part), MODEL, TRAIN, REPORT)


def test_dead_ends_go(tmp_path):
    text = check(
        tmp_path,
        SETUP,
        "import json\nspread = x.std()\nprint(spread)",
        "class Abandoned(nn.Module):\n    def __init__(self):\n"
        "        super().__init__()\n        self.a = nn.Linear(4, 1)",
        "old = Abandoned()\nprint(old)\nold.a(x).shape",
        MODEL.replace("0.1", "9.0"),
        TRAIN.replace("step in", "attempt in"),
        (MODEL + TRAIN).replace("model", "older"),
        "torch.manual_seed(1)",
        MODEL,
        TRAIN,
        "model",
        "display(loss)",
        REPORT,
    )
    assert not [
        word for word in ("json", "spread", "Abandoned", "old", "9.0", "attempt", "display") if word in text
    ]


def test_training_that_is_only_plotted_stays():
    first = (MODEL + TRAIN).replace("model", "first")
    assert (
        "first(x)"
        in export(SETUP, PLT, first, "plt.plot(loss)", "torch.manual_seed(1)", MODEL, TRAIN, REPORT).text
    )


def test_a_model_that_only_moves_the_generator_stays_and_says_why():
    script = export(SETUP, "old = nn.Linear(4, 4)", MODEL, TRAIN, REPORT)
    assert "draws random numbers, which changes those that follow.\n    nn.Linear(4, 4)" in script.text
    assert [note.cell.label for note in script.notes] == ["cell 2"]
    unseeded = export(
        SETUP.replace("torch.manual_seed(0)", ""), "old = nn.Linear(4, 4)", MODEL, TRAIN, REPORT
    )
    assert "nn.Linear(4, 4)" not in unseeded.text


def test_plots_go_from_loops_and_functions_too(tmp_path):
    text = check(
        tmp_path,
        SETUP,
        PLT + "\nfrom IPython.display import clear_output",
        MODEL,
        """
        def draw(values, ax):
            smooth = [v / 2 for v in values]
            ax.plot(smooth)

        def fit():
            losses = []
            fig, ax = plt.subplots()
            for step in range(3):
                optimizer.zero_grad()
                loss = ((model(x) - y) ** 2).mean()
                loss.backward()
                optimizer.step()  # the update
                losses.append(loss.item())
                if step % 2:
                    # a picture
                    clear_output(wait=True)
                    draw(losses, ax)
                else:
                    plt.title("even")
            return losses
        """,
        "plt.plot(losses := fit()); plt.close('all')",
        "print('final', losses[-1])",
    )
    assert "# the update" in text
    assert not [word for word in ("plt", "IPython", "draw", "picture", "step % 2", "fig") if word in text]


def test_a_deep_model_of_loops_over_children_is_followed_to_its_end():
    levels = [
        f"""
        class Level{i}(nn.Module):
            def __init__(self):
                super().__init__()
                self.add_module("inner", {f"Level{i - 1}()" if i else "nn.Linear(4, 1)"})
            def forward(self, x):
                for layer in self.children():
                    x = layer(x)
                return x
        """
        for i in range(4)
    ]
    unused = "spare = Level3()\nspare(x);"
    model = "torch.manual_seed(1)\nmodel = Level3()\noptimizer = torch.optim.SGD(model.parameters())"
    assert "spare" not in export(SETUP, *levels, unused, model, TRAIN, REPORT).text


def test_our_own_displays_go():
    text = export(
        SETUP,
        MODEL,
        "torch.inspect(model)",
        TRAIN,
        "view = torch.graph(loss)\nview",
        "torch.why(loss)",
        REPORT,
    ).text
    assert not [word for word in ("inspect", "graph", "why") if word in text]


def test_a_result_that_the_notebook_shows_is_printed(tmp_path):
    cells = [SETUP, MODEL, TRAIN, "def score():\n    return model.eval()(x).mean().item()"]
    printed = run_script(export(*cells, "loss.item()", "score()", "x.shape", "loss.item();").text, tmp_path)
    assert printed == run_cells(*cells, "print(loss.item())", "print(score())")


def test_saving_stays(tmp_path):
    run_script(
        export(SETUP, MODEL, TRAIN, "state = model.state_dict()", "torch.save(state, 'm.pt')").text, tmp_path
    )
    assert (tmp_path / "m.pt").exists()


def test_code_that_is_out_of_sight_is_taken_to_matter(tmp_path, monkeypatch):
    (tmp_path / "my_tools.py").write_text("def prepare(t): t.mul_(2)\ndef plot_it(t): pass\ndef log(t): pass")
    monkeypatch.syspath_prepend(tmp_path)
    text = check(
        tmp_path,
        SETUP,
        "import my_tools",
        "my_tools.prepare(x)",
        MODEL,
        TRAIN,
        "my_tools.plot_it(x)",
        "my_tools.log(1)",
        REPORT,
    )
    assert "log(1)" in text and "plot_it" not in text


def test_tags_override():
    text = export(
        SETUP,
        MODEL,
        tagged("nbdl-keep", "x.sum()\ndisplay(y)"),
        TRAIN,
        tagged("nbdl-skip", "print(loss) oops"),
    ).text
    assert "x.sum()" in text and "print(y)" in text and "print(loss)" not in text


def test_a_cell_that_failed_is_left_out_with_a_note():
    failed = ("model(y).sum().backward()", {"outputs": [{"output_type": "error", "ename": "RuntimeError"}]})
    script = export(SETUP, MODEL, TRAIN, REPORT, failed)
    assert "model(y)" not in script.text and "raised RuntimeError" in str(script.notes[0])


def test_what_a_failed_cell_changed_first_counts(tmp_path):
    script = export(SETUP, MODEL, tagged("raises-exception", "model(x).view(7)"), TRAIN, REPORT)
    assert final(run_script(script.text, tmp_path)) == final(
        run_cells(SETUP, MODEL, "model(x)", TRAIN, REPORT)
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["x = 1\nif x\n    pass"], r"cell 3, line 2: SyntaxError.*\n    if x\n"),
        (["%%time\n\n!ls\nreturn 3"], "cell 3, line 4: SyntaxError"),
        (["pass\nx = x * rate"], "cell 3, line 2: name 'rate' is not defined"),
        (
            ["def f():\n    return modle(x)", "x = x + f()"],
            "cell 3, line 2: name 'modle'.*\n.*\n.*did you mean 'model'",
        ),
        (["x = x * k", "k = 2"], "(?s)cell 3, line 1: name 'k' is not defined yet.*cell 4, line 1"),
        (["k = %who_ls", "x = x * len(k)"], "cell 3, line 1: the script needs the result of a magic"),
    ],
)
def test_mistakes_name_their_cell_and_line(cells, expected):
    with pytest.raises(ExportError, match=expected):
        export(SETUP, MODEL, *cells, TRAIN, REPORT)


def test_an_undefined_name_that_nothing_needs_is_only_noted():
    (note,) = export(SETUP, MODEL, TRAIN, "left = over + 1", REPORT).notes
    assert str(note).startswith("note: cell 4, line 1: name 'over' is not defined")


def test_an_mxnet_notebook_keeps_its_framework_and_its_training():
    text = export(
        "import nbdl\nnbdl.alias('mxnet')",
        "import mxnet as mx\nfrom mxnet import autograd, gluon, nd\nmx.random.seed(1)",
        "x = nd.random.normal(shape=(4, 2))\nunused = x.sum()",
        "net = gluon.nn.Sequential()\nnet.add(gluon.nn.Dense(1))\nnet.initialize()\nnet.hybridize()",
        "trainer = gluon.Trainer(net.collect_params(), 'sgd')",
        "with autograd.record():\n    loss = net(x).sum()\nloss.backward()\ntrainer.step(4)",
        "print(loss.asscalar())",
    ).text
    order = [
        "alias(",
        "import mxnet",
        "def main",
        "seed(1)",
        ".add(",
        "initialize",
        "hybridize",
        "step(4)",
        "asscalar",
    ]
    assert sorted(order, key=text.index) == order and "unused" not in text
