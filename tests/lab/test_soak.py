"""The soak's own checks can fail."""

import pytest

from lab.programs import LabError, attempt
from lab.soak.churn import Churn
from lab.soak.tally import Tally
from lab.soak.workload import WRONG_DATA, Data


def test_a_lane_goes_on_after_a_failure_and_a_feature_that_never_ran_is_one_too():
    def broken():
        raise LabError("no such pod")

    tally = Tally()
    with Churn(None, tally, seed=1).running([[broken, lambda: tally.count("clones")]]):
        pass  # each lane still makes its first pass
    tally.require(["clones", "cordons"])

    assert [failure.partition(", ")[2] for failure in tally.failures] == [
        "a workload: no such pod",
        "never ran: cordons",
    ]
    assert "     1  clones\n     0  cordons\n" in tally.report()


@pytest.mark.parametrize(("number", "status"), [(1, 0), (2, WRONG_DATA)])
def test_only_the_data_that_was_written_passes_its_check(tmp_path, number, status):
    script = f"sync() {{ true; }}; {Data(1).write('file')} && {Data(number).check('file')}"
    cached = script.replace("iflag=direct", "")  # which a tmpfs may refuse
    assert attempt("sh", "-c", cached, cwd=tmp_path).returncode == status
