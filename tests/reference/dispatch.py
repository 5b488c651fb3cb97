from functools import singledispatch


@singledispatch
def compute(op, *inputs):
    raise NotImplementedError(f"no reference for {type(op).__name__}")
