"""A JAX function of one vector, as an ONNX graph over a batch of them.

The function is traced and its primitives are translated, so no kernel is written twice. Whatever does not depend on
the input, such as a concept's basis, is computed now and stored. Every other value gains a first axis, the batch.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from wring_jax.programs import run_unoptimised

_OPSET = 18
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_SAME_NAME = ("add", "sub", "mul", "div", "pow", "neg", "abs", "sign", "max", "min", "sqrt", "exp", "log", "sin", "cos")
_ELEMENTWISE = {name: name.title() for name in (*_SAME_NAME, "tanh", "erf", "and", "or", "not")}
_ELEMENTWISE |= {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_ELEMENTWISE |= {"logistic": "Sigmoid"}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


class Untranslatable(Exception):
    """Its argument is the primitive that has no translation."""


class _Value(NamedTuple):
    """A value that depends on the input. `shape` leaves out the batch."""

    name: str
    shape: tuple[int, ...]


class _Step(NamedTuple):
    """A primitive that depends on the input. Each of its `inputs` is a place in a list of values."""

    name: str
    inputs: list[int]
    output: int
    result: Any
    settings: dict[str, Any]


class _Place(NamedTuple):
    """While constants are folded, it stands for a value that depends on the input."""

    number: int


def _folded(jaxpr: Any) -> tuple[list[_Step], list[Any], int]:
    """The steps that depend on the input, their values, and the place of the result.

    Only the values that are constants are filled in. One program computes them all, since each program is compiled.
    """
    steps: list[_Step] = []
    values: list[Any] = [None]  # the input
    results: list[int] = []

    def place(value: Any) -> int:
        if isinstance(value, _Place):
            return value.number
        values.append(value)
        return len(values) - 1

    def run(jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Any:
            value = atom.val if isinstance(atom, Literal) else known[atom]
            if isinstance(value, _Place | jax.core.Tracer) or _is_key(atom.aval):
                return value
            return np.array(value, atom.aval.dtype)  # an array that was made in x64 mode is wider than its variable

        for step in jaxpr.eqns:
            primitive, inputs = step.primitive, list(map(read, step.invars))
            if primitive.name in _CALLS:
                called = step.params[_CALLS[primitive.name]]
                outputs = run(called, called.consts, inputs)
            elif any(isinstance(value, _Place) for value in inputs):
                outputs = [_Place(place(None)) for _ in step.outvars]
                places = list(map(place, inputs))
                steps.append(_Step(primitive.name, places, outputs[0].number, step.outvars[0].aval, step.params))
            else:
                computed = primitive.bind(*inputs, **step.params)
                outputs = computed if primitive.multiple_results else [computed]
            known.update(zip(step.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))

    def fold(constants: Sequence[Any]) -> list[Any]:
        results.extend(map(place, run(jaxpr, constants, [_Place(0)])))
        traced, values[:] = values.copy(), []  # no tracer may outlive the trace
        return traced

    # As arguments, the constants are not worked on by the compiler, which is slow at it.
    folded = run_unoptimised(fold, list(jaxpr.consts))
    return steps, [value if value is None or _is_key(value) else np.asarray(value) for value in folded], results[0]


def _is_key(value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def to_onnx(function: Callable[[jax.Array], jax.Array], dim: int, names: tuple[str, str]) -> onnx.ModelProto:
    """`function` maps a float32 vector to another of its length. `names` are those of the input and the output."""
    steps, values, output = _folded(jax.make_jaxpr(function)(np.ones(dim, np.float32)))
    graph, values[0] = _Graph(names[0]), _Value(names[0], (dim,))
    for step in steps:
        inputs = [values[place] for place in step.inputs]
        values[step.output] = graph.translate(step.name, inputs, step.result, step.settings)
    result = values[output]
    graph.nodes.append(helper.make_node("Identity", [graph.batched(result).name], [names[1]]))
    first, last = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", dim]) for name in names)
    body = helper.make_graph(graph.nodes, "debiaser", [first], [last], list(graph.constants.values()))
    return helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", _OPSET)])


class _Graph:
    def __init__(self, source: str) -> None:
        self.source = source
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Any, onnx.TensorProto] = {}

    def translate(self, name: str, inputs: list[Any], result: Any, settings: dict[str, Any]) -> _Value:
        x, shape = inputs[0], result.shape

        def op(kind: str, *operands: Any, **attributes: Any) -> _Value:
            """An elementwise operation, with its operands brought to one rank."""
            aligned = [self.reshape(one, (1,) * (len(shape) - len(one.shape)) + one.shape) for one in operands]
            return self.node(kind, aligned, shape, **attributes)

        def number(value: float) -> np.ndarray:
            return np.asarray(value, result.dtype)

        def cast(value: _Value, dtype: Any) -> _Value:
            return self.node("Cast", [value], value.shape, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

        def axes(key: str) -> np.ndarray:
            return np.array(settings[key], np.int64) + 1

        match name:
            case "and" | "or" | "not" if result.dtype != bool:
                return op(f"Bitwise{name.title()}", *inputs)
            case _ if name in _ELEMENTWISE:
                return op(_ELEMENTWISE[name], *inputs)
            case "stop_gradient" | "copy":
                return x
            case "convert_element_type":
                return cast(x, result.dtype)
            case "ne":
                return op("Not", op("Equal", *inputs))
            case "is_finite":
                return op("Not", op("Or", op("IsNaN", x), op("IsInf", x)))
            case "square" | "integer_pow":
                return op("Mul", x, x) if settings.get("y", 2) == 2 else op("Pow", x, number(settings["y"]))
            case "rsqrt":
                return op("Reciprocal", op("Sqrt", x))
            case "atan2":
                up, along = (self.batched(one) for one in inputs)
                run = op("Max", op("Abs", along), number(np.finfo(result.dtype).tiny))
                angle = op("Atan", op("Div", op("Abs", up), run))
                angle = op("Where", op("Less", along, number(0)), op("Sub", number(np.pi), angle), angle)
                return op("Where", op("Less", up, number(0)), op("Neg", angle), angle)
            case "select_n" if len(inputs) == 3 and result.dtype != bool:
                return op("Where", x, inputs[2], inputs[1])
            case "reshape" | "squeeze" if settings.get("dimensions") is None or name == "squeeze":
                return self.reshape(x, shape)
            case "broadcast_in_dim":
                sizes = dict(zip(settings["broadcast_dimensions"], x.shape, strict=True))
                x = self.reshape(x, tuple(sizes.get(axis, 1) for axis in range(len(shape))))
                return x if x.shape == shape else self.node("Expand", [x, np.array([1, *shape])], shape)
            case "transpose":
                return self.transpose(x, settings["permutation"])
            case "slice":
                bounds = [np.array(settings[key]) for key in ("start_indices", "limit_indices")]
                steps = np.array(settings["strides"] or [1] * len(shape))
                return self.node("Slice", [x, *bounds, np.arange(len(shape)) + 1, steps], shape)
            case "concatenate":
                return self.node("Concat", list(map(self.batched, inputs)), shape, axis=settings["dimension"] + 1)
            case "stack":
                part = (*shape[: settings["axis"]], 1, *shape[settings["axis"] + 1 :])
                parts = [self.reshape(self.batched(one), part) for one in inputs]
                return self.node("Concat", parts, shape, axis=settings["axis"] + 1)
            case _ if name in _REDUCTIONS:
                return self.node(_REDUCTIONS[name], [x, axes("axes")], shape, keepdims=0, noop_with_empty_axes=1)
            case "reduce_and" | "reduce_or":
                kind = "reduce_min" if name == "reduce_and" else "reduce_max"
                return cast(self.translate(kind, [cast(x, np.int32)], result, settings), bool)
            case "argmin" | "argmax":
                index = self.node(f"Arg{name[3:].title()}", [x], shape, axis=int(axes("axes")[0]), keepdims=0)
                return cast(index, result.dtype)
            case "dot_general":
                return self.reshape(self.product(inputs, *settings["dimension_numbers"]), shape)
        raise Untranslatable(name)

    def product(self, sides: list[Any], summed: Any, shared: Any) -> _Value:
        """Both sides as matrices, or as stacks of them, and their MatMul."""
        matrices = []
        for first, side, inner, stack in zip((True, False), sides, summed, shared, strict=True):
            outer = [axis for axis in range(len(side.shape)) if axis not in (*inner, *stack)]
            parts = [[axis] for axis in stack] + ([outer, inner] if first else [inner, outer])
            sizes = tuple(prod(side.shape[axis] for axis in part) for part in parts)
            matrices.append(self.reshape(self.transpose(side, [axis for part in parts for axis in part]), sizes))
        return self.node("MatMul", matrices, (*matrices[0].shape[:-1], matrices[1].shape[-1]))

    def transpose(self, x: Any, order: Sequence[int]) -> Any:
        if not isinstance(x, _Value):
            return np.transpose(x, order)
        shape, long = tuple(x.shape[axis] for axis in order), [axis for axis in order if x.shape[axis] > 1]
        if long == sorted(long):
            return self.reshape(x, shape)
        return self.node("Transpose", [x], shape, perm=[0, *(axis + 1 for axis in order)])

    def reshape(self, x: Any, shape: tuple[int, ...]) -> Any:
        if not isinstance(x, _Value):
            return np.reshape(x, shape)
        # To Reshape, 0 means that the axis keeps its size.
        return x if x.shape == shape else self.node("Reshape", [x, np.array([0, *shape])], shape)

    def batched(self, x: Any) -> _Value:
        """A constant is repeated for each vector of the batch."""
        if isinstance(x, _Value):
            return x
        count = self.node("Shape", [_Value(self.source, ())], (), end=1)
        sizes = self.node("Concat", [count, np.array(x.shape, np.int64)], (), axis=0)
        return self.node("Expand", [x, sizes], x.shape)

    def node(self, kind: str, inputs: Sequence[Any], shape: tuple[int, ...], **attributes: Any) -> _Value:
        names = [one.name if isinstance(one, _Value) else self.constant(np.asarray(one)) for one in inputs]
        self.nodes.append(helper.make_node(kind, names, [name := f"value{len(self.nodes)}"], **attributes))
        return _Value(name, shape)

    def constant(self, array: np.ndarray) -> str:
        if (key := (array.dtype, array.shape, array.tobytes())) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant{len(self.constants)}")
        return self.constants[key].name
