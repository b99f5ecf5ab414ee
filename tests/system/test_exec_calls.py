"""libc's other ways to a socket under `sheaf exec --link`, against the kernel."""

import pytest
from call_cases import CASES
from preloading import PYTHON
from test_exec_waiting import FOLDER, run_on_both


@pytest.mark.parametrize("case", CASES)
def test_calls(world, case):
    run_on_both(world, [PYTHON, FOLDER / "call_cases.py", case])
