"""Several ranks: against PyTorch on gloo, against one process, and when something goes wrong."""

import json
import os
import shutil
import sys
import sysconfig

import pytest

import nbdl
from nbdl import distributed
from nbdl.cli import main
from tests.ranks.launching import PROGRAMS, environment, finish, nbdl_run, start, succeed
from tests.ranks.programs import global_batch


def take_results(folder):
    found = {int(file.stem): json.loads(file.read_text()) for file in folder.glob("*.json")}
    for rank in found:
        (folder / f"{rank}.json").unlink()
    return found


def test_a_program_for_torchrun_gives_pytorchs_numbers(tmp_path):
    pytest.importorskip("torch")
    line = [sys.executable, PROGRAMS / "for_torchrun.py", (tmp_path / "store").as_uri()]
    shared = {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    peers = [
        start(line, cwd=tmp_path, env=environment(RANK=rank, LOCAL_RANK=rank, **shared)) for rank in "01"
    ]
    theirs = list(map(finish, peers))
    assert [each.returncode for each in theirs] == [0, 0], theirs[0].stderr
    expected = take_results(tmp_path)
    succeed("-n", 2, "--as", "torch", line[1], "env://", cwd=tmp_path)
    got = take_results(tmp_path)
    for rank in 0, 1:
        for name, values in expected[rank].items():
            assert got[rank][name] == pytest.approx(values, abs=2e-5), (rank, name)


@pytest.mark.parametrize(("ranks", "modes"), [(2, global_batch.MODES), (4, ("compile", "norm", "messages"))])
def test_ranks_match_one_process_on_the_same_global_batch(ranks, modes, tmp_path):
    succeed("-n", ranks, PROGRAMS / "global_batch.py", tmp_path / "states", *modes)
    first, *others = nbdl.load(tmp_path / "states")
    assert len(others) == ranks - 1
    with nbdl.random.fork_rng():
        plain, norm = global_batch.train("eager"), global_batch.train("norm")
    for mode in modes:
        nbdl.testing.assert_close(first[mode], norm if mode == "norm" else plain, rtol=0, atol=5e-6)
        for other in others:
            nbdl.testing.assert_close(other[mode], first[mode], rtol=0, atol=0)


def line_of(text):
    lines = (PROGRAMS / "mistaken.py").read_text().splitlines()
    return f"mistaken.py, line {next(i for i, line in enumerate(lines, 1) if text in line)}"


def test_ranks_that_disagree_get_errors_and_do_not_hang(tmp_path):
    succeed("-n", 3, PROGRAMS / "mistaken.py", cwd=tmp_path)
    found = take_results(tmp_path)
    for each in found.values():
        assert (
            "rank 0 has 1.weight of float32 (2, 4) where rank 2 has 1.weight of float32 (3, 4)"
            in each["models"]
        )
        assert "rank 0 has nothing more where rank 1 has 1.weight" in each["layers"]
        assert "ranks 0, 2 in all_reduce(float32 (2,), SUM)" in each["shapes"]
        assert "rank 1 in all_reduce(float32 (3,), SUM)" in each["shapes"]
        assert f"{line_of('one too many')}; ranks 1, 2 in barrier" in each["steps"]
        assert line_of("too soon") in each["steps"]
        assert "mistaken.py, line" in each["shapes"].partition(";")[0]
        assert each["alone"] == "[2.0, 2.0]"
        assert each["failed_check"] == "81.0"  # four sums, although rank 1 ran its last tape twice
    assert [rank for rank in found if "raised" in found[rank]] == [1]
    assert found[0]["subgroup"] == found[2]["subgroup"] == "[[6.0, 2.0], [6.0, 2.0]]"
    assert found[1]["subgroup"] == "[[4.0, 2.0], [4.0, 2.0]]"
    assert all("another size or dtype" in found[rank]["message"] for rank in (1, 2))
    assert "timed out after 0.05 seconds" in found[0]["late"]
    assert "has come to its end, and rank 0 waits for it in all_reduce" in found[0]["ended"]


FAILING = """\
import os, sys, time
from nbdl import distributed
distributed.init_process_group()
if distributed.get_rank() == 1:
    {}
time.sleep(10_000)
"""


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("__import__('random').choice([])", "failed at {}, line 5: IndexError: Cannot choose from"),
        ("os._exit(0)", "was ended by os._exit(0)"),
        ("sys.exit(3)", "failed at {}, line 5: SystemExit: 3"),
        ("os.kill(os.getpid(), 9)", "was ended by signal 9"),
    ],
)
def test_a_failing_rank_ends_the_job(statement, said, tmp_path):
    (script := tmp_path / "train.py").write_text(FAILING.format(statement))
    done = finish(start(nbdl_run("-n", 2, script)))
    assert done.returncode != 0
    assert f"nbdl: rank 1 of 2 {said.format(script)}" in done.stderr


def test_plain_mpiexec_shares_out_the_cores_and_ends_with_a_failing_rank(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        FAILING.format("import nbdl; raise KeyError(os.environ['LOCAL_RANK'], nbdl.get_num_threads())")
    )
    mpiexec = shutil.which("mpiexec.hydra", path=sysconfig.get_path("scripts")) or pytest.skip(
        "no MPICH wheel"
    )
    unset = {name: value for name, value in environment().items() if name != "OMP_NUM_THREADS"}
    here = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    whole = finish(start([sys.executable, "-c", "import nbdl; print(nbdl.get_num_threads())"], env=unset))
    done = finish(start([mpiexec, *here, "-n", 2, sys.executable, script], env=unset))
    assert done.returncode != 0
    assert (
        f"rank 1 of 2 failed at {script}, line 5: KeyError: ('1', {max(1, int(whole.stdout) // 2)})"
        in done.stderr
    )


SPAWNING = """\
import torch, torch.distributed as dist, torch.multiprocessing as mp

def work(rank, size, x):
    dist.init_process_group("gloo", rank=rank, world_size=size)
    dist.all_reduce(x.add_(rank))
    print(rank, x.item())

if __name__ == "__main__":
    mp.spawn(work, args=(2, torch.ones(1)), nprocs=2)
"""


def test_spawn_starts_ranks(tmp_path):
    (script := tmp_path / "train.py").write_text(SPAWNING)
    assert sorted(succeed("--as", "torch", script).stdout.splitlines()) == ["0 3.0", "1 3.0"]


@pytest.fixture
def alone():
    distributed.init_process_group("gloo")
    yield
    distributed.destroy_process_group()


def test_one_process_is_a_group(alone):
    x, parts = nbdl.arange(4.0), [nbdl.zeros(4)]
    distributed.all_reduce(x, distributed.ReduceOp.AVG)
    distributed.all_to_all(parts, [x])
    assert parts[0].tolist() == [0, 1, 2, 3]
    assert (distributed.get_rank(), distributed.get_world_size(), distributed.get_backend()) == (0, 1, "gloo")


def test_autograd_hears_of_a_collective_write(alone):
    x, weight = nbdl.ones(2), nbdl.ones(2, requires_grad=True)
    loss = (x * weight).sum()
    distributed.all_reduce(x)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("init_process_group()", "twice"),
        ("all_reduce(1.0)", "expected a tensor, got float"),
        ("all_reduce(x, 'sum')", "expected a ReduceOp"),
        ("all_reduce(x.long(), ReduceOp.AVG)", "does not apply"),
        ("all_reduce(x[:1].expand(3))", "cannot be written"),
        ("all_reduce(x, group='world')", "expected a group"),
        ("broadcast(x, 1)", r"one of the group's ranks, \[0\], got 1"),
        ("all_gather([x, x], x)", "a list of 1 tensors"),
        ("all_gather([x.long()], x)", "expected 2 of int64 from rank 0, got 2 of float32"),
        ("all_gather_into_tensor(x.repeat(2), x)", "to hold 1 times"),
        ("all_gather_object([], x)", "a list of 1 items"),
        ("send(x, 0)", "another rank"),
        ("new_group([0, 0])", "distinct ranks"),
    ],
)
def test_bad_arguments(call, message, alone):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        eval(call, {**vars(distributed), "x": nbdl.ones(2)})


def test_a_group_needs_its_launcher(monkeypatch):
    with pytest.raises(ValueError, match="init_process_group"):
        nbdl.nn.parallel.DistributedDataParallel(nbdl.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="expected 'gloo'"):
        distributed.init_process_group("ucc")
    monkeypatch.setenv("WORLD_SIZE", "4")  # as under torchrun
    with pytest.raises(ValueError, match=r"expected 4 ranks(.|\n)*nbdl run -n"):
        distributed.init_process_group()
    assert not distributed.is_initialized()


def test_the_command_says_what_is_missing(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setattr(os, "execve", None)
    assert main(["run", "-n", "2", __file__]) == 1
    assert "pip install mpi4py mpich" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["run", "-n", "0", __file__])


def test_ranks_on_pretended_gpus(tmp_path):
    assert succeed("-n", 2, PROGRAMS / "on_gpus.py", tmp_path).stdout == "checked\n" * 2


def test_the_doctor_watches_each_rank(tmp_path):
    """A replay that made a collective call again would put the ranks out of step, and raise."""
    said = succeed("-n", 2, PROGRAMS / "watched.py", cwd=tmp_path).stderr
    assert "nbdl: rank 1: [stale-gradients]" in said and "stopped watching" not in said
    for rank, found in take_results(tmp_path).items():
        assert found["eager None"] == found["compile None"] == found["hybrid None"] == []
        assert found["compile uncleared"][0][:2] == ["stale-gradients", "loss.backward()"]
        assert "born here" in found["compile shared"][0][1]
        for (_, line, message), *_ in found["eager nan"], found["compile nan"]:
            assert (
                "born here" in line
                if rank
                else (line, message[:27]) == ("loss.backward()", "NaN comes from another rank")
            )
