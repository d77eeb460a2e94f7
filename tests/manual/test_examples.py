import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from desk import Desk, ExampleError
from pages import PAGES, examples
from reader import Reader
from stand_ins import furnish

# What a page says that its examples print.
PROMISES = {
    "quickstart": [r"y\[0\] is .* because table smol measured", r"source='table'.*table smol"],
    "runtime": [r"because table quickstart measured", r"right: relative error"],
    "plugins": [r"table +cpu_strips"],
    "daemon": [r'"family": ?"cpu_'],
}

# These go first, since they take longest.
LONG = ["quickstart", "python", "daemon", "commands", "plugins"]


@pytest.fixture(scope="module")
def follow(tmp_path_factory):
    """Follows a page at a new desk, and gives what its examples printed."""
    folder = tmp_path_factory.mktemp("manual")
    first = furnish(folder)
    checkout = first.copy(folder / "checkout")
    checkout.link_checkout()

    def run(page):
        desk = first.copy(folder / page.stem)
        try:
            Reader(desk, Desk(checkout.folder, checkout.prefix)).follow(page)
        finally:
            desk.clear()
        return desk.output

    return run


@pytest.fixture(scope="module")
def readings(follow, request):
    """The selected pages are followed several at a time."""
    tests = [test for test in request.session.items if "readings" in test.fixturenames]
    pages = sorted(
        (test.callspec.params["page"] for test in tests), key=lambda p: p.stem not in LONG
    )
    with ThreadPoolExecutor(4) as pool:
        return {page: pool.submit(follow, page) for page in pages}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_examples_work(page, readings):
    output = readings[page].result()
    assert [each for each in PROMISES.get(page.stem, []) if not re.search(each, output)] == []


FAULTS = {
    "command": ("sh", "bqtune query --db absent.db best && true\ntrue", "absent.db"),
    "pipe": ("sh", "bqtune tune | cat", 'no command "tune"'),
    "checkout": ("sh", "bqtune run configs/quickstart.yaml", "No such file"),
    "module": ("sh", "python -m bqtune.trace compare absent absent", "SystemExit: 2"),
    "option": ("sh", "# Needs root.\nsudo bqtune serve --stat /a", "unknown option --stat"),
    "shipped": ("sh", "# Needs a GPU.\nbqtune bench h900", "h900"),
    "path": ("sh", "# Needs a GPU.\nbqtune bench h100 --table configs/gone.json", "gone.json"),
    "program": ("sh", "# Takes minutes.\ntrue && build/test_vanished", "test_vanished"),
    "verb": ("sh", "./dev tests", "there is no tests"),
    "config": ("yaml", "budgte: 1m", "budgte"),
    "column": ("sql", "SELECT mean_us FROM best", "mean_us"),
    "rows": ("sql", "SELECT * FROM best WHERE tokens < 0", "no row"),
    "script": ("python", "import bqtune\nbqtune.Dense", "Dense"),
    "table": ("json", '{"bq_table": 1}', "example.json"),
    "fragment": ("c", "bq_op_destroy(op);", "needs a place for each of 1"),
    "language": ("bash", "true", "expected one of"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_example_fails(fault, follow, tmp_path):
    language, text, message = FAULTS[fault]
    page = tmp_path / f"wrong_{fault}.md"
    page.write_text(f"```{language}\n{text}\n```\n")
    with pytest.raises(ExampleError, match=message):
        follow(page)
