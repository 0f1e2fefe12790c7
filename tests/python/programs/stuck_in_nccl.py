"""The watchdog, on a stand-in for a process group and for the counts that PyTorch's flight recorder gives."""

import datetime
import json
import resource
import threading
from unittest import mock

import torch

from weir.torch import comm_watchdog

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
group, status = mock.Mock(group_name="pairs"), {"last_enqueued_collective": "7"}
group._get_backend().wrapped_pg.options._timeout = datetime.timedelta(seconds=0.1)
group._get_sequence_number_for_group.return_value = 7
record = {
    "pg_config": {"0": {"name": "0"}, "1": {"name": "pairs"}},
    "pg_status": {"0": {"last_enqueued_collective": "1"}, "1": status},
}
torch._C._distributed_c10d._dump_nccl_trace_json = lambda **_: json.dumps(record)


def in_backward(action):
    results, value = [], torch.ones(1, requires_grad=True)
    value.register_hook(lambda _: results.append(action()))
    value.backward()
    return results[0]


def call_under_way():
    return comm_watchdog._call_under_way(group)


assert in_backward(call_under_way) is None
group._get_sequence_number_for_group.return_value = 8
assert call_under_way() is None  # as after a capture
assert in_backward(call_under_way) == 8

comm_watchdog.watch(group, torch.device("cpu"))
print("stuck", flush=True)
in_backward(threading.Event().wait)
