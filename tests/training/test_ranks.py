from helpers import run_python

# The preparation outlasts the default group's timeout, which is shortened after the rendezvous.
BROADCAST_SCRIPT = """
import os, sys, time
from datetime import timedelta
from torch import distributed
from sb_espnet_ext.training.ranks import broadcast_result

child = os.fork()
os.environ["RANK"] = rank = "0" if child else "1"
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=2, rank=int(rank))
distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
print(broadcast_result(lambda: time.sleep(1) or f"from{rank}"), flush=True)
if not child:
    os._exit(0)
os.wait()
"""


def test_other_ranks_wait_for_longer_than_the_default_groups_timeout(tmp_path):
    result = run_python("-c", BROADCAST_SCRIPT, tmp_path / "store")
    assert result.stdout.count("from0") == 2
