import numpy as np

from detect.runtime.results import result_array

SHAPE = (3, 1 << 19)


def test_memory_is_reused_only_when_every_view_of_it_is_gone():
    first = result_array(SHAPE, np.float32)
    address, view = first.ctypes.data, first.T[5:].view(np.int32)
    del first
    second = result_array(SHAPE, np.float32)
    assert not np.may_share_memory(second, view)
    del view
    third = result_array(SHAPE, np.float32)
    assert third.ctypes.data == address
    assert third.flags.writeable
