"""Runs graphs through the engine and through the NumPy references, and compares."""

from dataclasses import replace

import numpy as np

from detect.graph.graph import Graph
from detect.runtime.device import Device
from detect.runtime.executor import Executor
from tests import reference
from tests.agreement import assert_close


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def standing_in(device, **traits):
    return Device(device.context, device.handle, replace(device.traits, **traits))


def check_graph(device, graph, arrays, tolerance=1e-4, **options):
    """Returns the Executor, for tests that look at its launches."""
    executor = Executor(graph, device, **options)
    expected = reference.run(graph, arrays)
    for name, actual in executor.run({name: arrays[name] for name in graph.read_inputs()}).items():
        assert_close(actual, expected[name], tolerance)
    return executor


def one_op(op, *arrays):
    inputs = {f"x{index}": array for index, array in enumerate(arrays)}
    graph = Graph({name: array.shape for name, array in inputs.items()}, ("y",))
    graph.add("y", op, *inputs)
    graph.outputs = graph.nodes[-1].outputs
    return graph, inputs


def check_op(device, op, *arrays, tolerance=1e-4, **options):
    return check_graph(device, *one_op(op, *arrays), tolerance, **options)


def kernels_of(executor):
    """The kernels that its latest plan launches for every frame."""
    *_, bound = executor.plans.values()
    return [launch.kernel for step in bound.plan.steps if not step.row.once for launch in step.launches]
