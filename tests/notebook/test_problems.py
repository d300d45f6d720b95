"""Which errors and findings stand after each cell."""

from nbdl.base.sites import Cell, Site
from nbdl.diagnose.findings import Finding
from nbdl.notebook.problems import MOST_PROBLEMS, Problems


def finding(*cells, kind="odd", message="message"):
    sites = tuple(Site(cell.id, 1, 1, 0, 1, cell) for cell in cells)
    return Finding(kind, message, "", sites, ("at",) * len(sites))


def run(problems, cell, *found, failure=None):
    problems.cell_started(cell)
    for each in found:
        problems.add(each)
    problems.cell_ended(failure)
    listed = problems.message()["problems"]
    return [(each["message"], [site["marked"] for site in each["sites"]]) for each in listed]


def test_a_problem_stands_until_the_cell_that_found_it_runs_again():
    problems, model, loop = Problems(), Cell("model", 1), Cell("loop", 2)
    assert run(problems, loop, finding(model, loop)) == [("message", [True, True])]
    assert run(problems, Cell("other", 3)) == [("message", [True, True])]
    assert run(problems, Cell("model", 4), failure=KeyboardInterrupt()) == [("message", [True, True])]
    assert run(problems, Cell("model", 5)) == [("message", [False, True])]
    assert run(problems, Cell("loop", 6)) == []


def test_a_repeat_replaces_the_first_and_the_list_is_bounded():
    problems, cell = Problems(), Cell("a", 1)
    assert run(problems, cell, finding(cell), finding(cell, message="again")) == [("again", [True])]
    many = [finding(message=str(number)) for number in range(MOST_PROBLEMS + 5)]
    assert [message for message, _ in run(problems, cell, *many)] == [each.message for each in many[5:]]


def test_dismissing_tells_the_page():
    sent = []
    problems = Problems(lambda: sent.append(len(problems.message()["problems"])))
    run(problems, Cell("a", 1), finding(message="one"), finding(message="two"), failure=ValueError("\udc80"))
    assert problems.message()["problems"][2]["message"] == "ValueError: ?"
    problems.dismiss(1)
    problems.dismiss(1)
    problems.dismiss(None)
    assert sent == [1, 2, 3, 2, 0]
