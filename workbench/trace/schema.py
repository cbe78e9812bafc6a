"""What a trace holds: plain JSON data, and all that the view knows about a conversion."""

from typing import Literal, NotRequired, TypedDict

FORMAT = "trtrace"
VERSION = 1

# JSON has no infinity or NaN, so those are the strings "inf", "-inf" and "nan".
Number = float | Literal["inf", "-inf", "nan"]


class TensorType(TypedDict):
    dtype: str  # "float16"
    shape: list[int | str]  # a dynamic size is its formula, such as "2*batch", or "?"


class SourceLine(TypedDict):
    file: str  # the file's name, never its folder
    line: int
    text: str


class Node(TypedDict):
    """One node of the source graph. Nodes are listed in an order in which they can run."""

    name: str  # unique
    kind: Literal["input", "weight", "op", "output"]
    op: str  # "aten.roll.default" or "pd_op.topk"; for a weight, its name in the model
    module: str  # "layer1.0.conv1"; empty at the top level
    module_type: str  # "Conv2d"
    source: SourceLine | None
    inputs: list[str]  # node names
    arguments: dict[str, str]  # argument name to its value as text
    outputs: list[TensorType]
    values: NotRequired[str]  # its small result at the example inputs, as text; never one that depends on a weight
    derived_from: NotRequired[str]  # in a derivative: the forward op that this one comes from
    phase: NotRequired[str]  # in a derivative: "forward", "tangent" or "backward"


class Code(TypedDict):
    """A converter or rule."""

    name: str
    file: str
    first_line: int
    text: str


class LayerTensor(TensorType):
    name: str
    values: NotRequired[str]  # a small constant or size, as text; never a weight


class Layer(TypedDict):
    """A TensorRT layer or, in a transform's trace, an op that a rule emitted."""

    name: str
    type: str  # "Shuffle"
    attributes: dict[str, str]
    inputs: list[str]  # outputs of this step's layers, or node names ("topk", "topk[1]")
    outputs: list[LayerTensor]
    line: int | None  # the line of the step's (or sub-step's) code that emitted it, numbered as in its file
    substep: int | None  # index into the step's substeps
    is_shape: bool  # shape arithmetic, which the view can fold away
    on_host: NotRequired[bool]  # runs between two engines: a fallback, or a size that depends on the data


class Substep(TypedDict):
    """One of the ATen ops that a decomposed op, or a Paddle op, stands for."""

    op: str
    code: str | None


class Step(TypedDict):
    name: str  # the node's
    state: Literal["converted", "folded", "fallback"]
    code: str | None  # a key of Trace.code
    layers: list[Layer]
    substeps: list[Substep]
    precision: NotRequired[str]  # "fp32" where the user keeps this op in it
    note: NotRequired[str]  # why it fell back, or which rewrite applies
    previous_layers: NotRequired[list[Layer]]  # before its converter was replaced


class Stage(TypedDict):
    """An engine, or what runs between two."""

    kind: str  # "engine", or the type of a layer that runs on the host
    ops: list[str]


class Failure(TypedDict):
    name: str  # the node's
    message: str
    code: str | None
    line: int | None  # where in that code it failed


class OpMeasurement(TypedDict):
    """Errors are relative: the norm of the difference over the norm of the reference."""

    name: str
    local_error: Number | None
    error: Number | None  # accumulated
    min: Number | None
    max: Number | None
    nonfinite: int | None
    group: int | None  # index into Report.groups: the costliest that lists this op


class Kernel(TypedDict):
    name: str
    ms: float
    ops: list[str]  # empty where it cannot be attributed
    group: int | None


class Group(TypedDict):
    """The kernels that work for one set of ops, which has one time between them. An op may be in several groups."""

    ops: list[str]
    ms: float


class Report(TypedDict):
    label: str  # "fp16"
    errors_from: Literal["gpu", "emulator"]
    device: str | None  # the card's name
    reference: str  # "PyTorch, float64"
    output_error: Number
    latency_ms: float | None  # the whole engine
    unattributed_ms: float | None
    no_latency_reason: str | None
    tapping_changed_result: bool | None
    notes: list[str]
    ops: list[OpMeasurement]
    kernels: list[Kernel]
    groups: list[Group]


class Suspect(TypedDict):
    step: str
    cause: str
    share: Number | None  # of the output error
    explanation: str
    path: list[str]  # from the suspect to an output


class Diagnosis(TypedDict):
    healthy: bool
    verdict: str
    suspects: list[Suspect]
    worst_output: NotRequired[str]  # the node that gives the output with the worst element
    worst_index: NotRequired[list[int]]
    output_error: NotRequired[Number]
    tolerance: NotRequired[float]
    errors_from: NotRequired[Literal["gpu", "emulator"]]
    shares: NotRequired[dict[str, Number]]  # every op's share of the output error
    subgraph: NotRequired[list[str]]  # the smallest set of steps that shows a fault of TensorRT's
    notes: NotRequired[list[str]]


class RegionHop(TypedDict):
    """Seen as [outer, results, inner], places of one tensor read places of another, seen as [outer, sources, inner]."""

    results: int
    sources: int
    inner: int
    pairs: str  # base64 of int32: the differences between the reading places, then between those read


class RegionEdge(TypedDict):
    result: int  # tensors go by number, as most have no name
    source: int
    hops: list[int]  # from the result to the source
    note: NotRequired[str]  # why it covers more than may be needed


class Regions(TypedDict):
    """Which elements read which, in a small model. No weight's or input's values went into it."""

    shapes: dict[str, list[int]]  # at the examples' sizes
    numbers: dict[str, int]
    hops: list[RegionHop]
    edges: list[RegionEdge]  # in running order
    note: str | None


class TraceData(TypedDict):
    format: str
    version: int
    name: str  # the model's
    kind: str  # "conversion", or a transform: "lower", "linearize", "transpose", "raise"
    precision: str | None
    versions: dict[str, str]  # of the workbench, PyTorch and TensorRT
    nodes: list[Node]
    steps: list[Step]  # those done: steps[i] belongs to the i-th node of kind "op"
    code: dict[str, Code]
    failure: Failure | None
    report: Report | None
    compared_with: Report | None
    diagnosis: Diagnosis | None
    stages: NotRequired[list[Stage]]  # in running order, once all is converted; empty for a single engine
    regions: NotRequired[Regions | None]  # in a saved trace of a small model
