import pytest

from dasktok.clusters.batch import call
from dasktok.errors import ClusterError


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_command_hit_by_the_users_signal_is_started_again(tmp_path, name):
    hit_once = f'if [ -e "$0" ]; then cat; else touch "$0"; kill -{name} $$; fi'
    assert call(["env", "--default-signal", "sh", "-c", hit_once, tmp_path / "hit"], "the script") == "the script"


def test_a_command_that_always_dies_is_given_up():
    with pytest.raises(ClusterError, match="status -15"):
        call(["sh", "-c", "kill -TERM $$"])
