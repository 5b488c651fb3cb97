import pytest

from detect.graph.elementwise import RELU, Activate, Activation, Affine, Binary
from detect.graph.graph import Graph
from detect.graph.passes import optimised
from tests import reference
from tests.agreement import assert_close
from tests.engine import noise
from tests.engine.test_conv import DARKNET_POOL, LEAKY, conv

NORM = Affine(noise(4), noise(4, seed=1))
ADD = Binary("add")


def fused_kinds(*ops, outputs=()):
    """The kinds in each node, for a chain of ops whose sums take the input again."""
    graph = Graph({"0": (2, 4, 5, 6)}, (str(len(ops)), *outputs))
    for number, op in enumerate(ops):
        graph.add(str(number + 1), op, str(number), *(["0"] if op is ADD else []))
    better, x = optimised(graph), {"0": noise(2, 4, 5, 6)}
    for name in graph.outputs:
        assert_close(reference.run(better, x)[name], reference.run(graph, x)[name], 1e-6)
    return ["+".join(kind for _, kind in node.parts) for node in better.nodes]


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ((conv(4, 4, 3), NORM, NORM, Activate(LEAKY), DARKNET_POOL), ["conv+affine+affine+leaky+pool"]),
        ((conv(4, 4, 1), NORM, ADD, Activate(RELU), DARKNET_POOL), ["conv+affine+add+relu", "pool"]),
        ((conv(4, 4, 1), Activate(LEAKY), ADD, NORM), ["conv+leaky+add", "affine"]),
        ((conv(4, 4, 1), Activate(RELU), NORM, Activate(RELU)), ["conv+relu", "affine+relu"]),
        ((conv(4, 4, 1), Activate(Activation("silu")), DARKNET_POOL), ["conv+silu", "pool"]),
        ((conv(4, 4, 1), Activate(Activation("leaky", -1.0)), DARKNET_POOL), ["conv+leaky", "pool"]),
        ((conv(4, 4, 1), DARKNET_POOL, NORM), ["conv+pool", "affine"]),
        ((conv(4, 4, 1), ADD, ADD), ["conv+add", "add"]),
    ],
)
def test_what_is_fused(ops, expected):
    assert fused_kinds(*ops) == expected


def test_a_tensor_that_something_else_reads_is_kept():
    assert fused_kinds(conv(4, 4, 1), NORM, Activate(RELU), outputs=["2"]) == ["conv+affine", "relu"]
