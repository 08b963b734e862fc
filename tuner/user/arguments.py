"""The forms in which a user gives a kernel's arguments to `tune_kernel` and `run_kernel`.

They only hold what was given. `slots.py` checks them, and turns them into buffers and launch arguments.
Each compares by identity, since one object that is given twice stands for one buffer.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.user.amounts import Amount


@dataclass(frozen=True, eq=False)
class Allocated:
    """A buffer that has a shape and a type, but no initial values."""

    array: Any = None
    shape: Sequence[Amount] | Amount | None = None
    dtype: Any = None


class Out(Allocated):
    """An output, all of which the kernel writes. For one that is written in part, use `InOut`.

    Args:
        array: An array or an `Image`, of which only the shape and the type are taken.
        shape: In place of `array`, a size for each axis: a number, an expression or a function of the config.
        dtype: The elements' numpy type. It is required with `shape`, and replaces that of `array`.

    Example:
        tuner.Out(x)
        tuner.Out(shape=["ceil_div(N, WG)"], dtype=np.float32)
    """


class Scratch(Allocated):
    """Device memory that is neither given nor checked. It starts as poison, so the kernel must write it first.

    Args:
        array: An array or an `Image`, of which only the shape and the type are taken.
        shape: In place of `array`, a size for each axis: a number, an expression or a function of the config.
        dtype: The elements' numpy type. It is required with `shape`, and replaces that of `array`.

    Example:
        partial_sums = tuner.Scratch(shape=["N // RUN"], dtype=np.float32)
    """


@dataclass(frozen=True, eq=False)
class InOut:
    """An output that starts from given values at every launch: an accumulator, or one that is written in part.

    Args:
        initial: The array or `Image` to start from. It is never changed, and may share its memory with no other
            argument. For one buffer in two places, pass the same `InOut` twice.

    Example:
        args=[tuner.InOut(y), x, np.float32(2)]  # y += 2 * x
    """

    initial: Any


@dataclass(frozen=True, eq=False)
class Scalar:
    """A value that follows the config. A fixed one is simply a numpy scalar, such as `np.int32(5)`.

    Args:
        expr: A number, an expression of the parameters and the sizes, or a function of a dict of those.
        dtype: The numpy type of the kernel's parameter. A config whose value it cannot hold is passed over.

    Example:
        tuner.Scalar("N // WG", np.int32)
    """

    expr: Amount | float
    dtype: Any


@dataclass(frozen=True, eq=False)
class Local:
    """A `__local` pointer argument.

    Args:
        bytes_expr: Its size in bytes: a number, an expression or a function of the config.

    Example:
        tuner.Local("4 * WG")  # a float for each work-item of the group
    """

    bytes_expr: Amount


@dataclass(frozen=True, eq=False)
class View:
    """A part of a buffer, or a buffer seen as another type. Views of one object share its memory.

    The kernel gets a sub-buffer, with guard zones of its own unless another argument overlaps it. `expected` has one
    array for the whole buffer, each part of which is compared in the type of its view.

    Args:
        buffer: An input array, or an `Out`, `InOut` or `Scratch`. The views of an `Out` must cover all of it.
        offset_bytes: Where it starts: a number, an expression or a function of the config. A device takes only
            multiples of its `sub_buffer_alignment_bytes`, and a config with another offset is passed over.
        shape: A size for each axis, in the same forms. Without one, the view runs to the buffer's end.
        dtype: The elements' numpy type, where that is not the buffer's.

    Example:
        arena = tuner.InOut(np.concatenate([x, 0 * x]))
        args=[tuner.View(arena, x.nbytes), tuner.View(arena, shape=x.shape)]  # its second half, and its first
    """

    buffer: Any
    offset_bytes: Amount = 0
    shape: Sequence[Amount] | Amount | None = None
    dtype: Any = None


@dataclass(frozen=True, eq=False)
class Image:
    """An image argument. It is an input, unless it wraps an `Out`, `InOut` or `Scratch`, or is wrapped in one.

    Args:
        array: The pixels, in the shape that `kind` has. For 2 or 4 channels, they have one more axis at the end.
        normalized: Whether 8-bit or 16-bit integers are read with `read_imagef`, as floats up to 1.
        kind: "1d" (W), "2d" (H, W), "3d" (D, H, W), "1d_array" (layers, W), "2d_array" (layers, H, W) or "buffer" (W).
            The last lies over a buffer, which other arguments may use too. Its `array` may also be a `View`.
        channel_order: "R", "RG" or "RGBA" by default; or "A", "INTENSITY", "LUMINANCE", "RA", "BGRA", "ARGB" or
            "ABGR". The array has the channels in this order, as they are stored.

    Example:
        args=[tuner.Out(tuner.Image(photo)), tuner.Image(photo), tuner.ImageSampler()]
        args=[tuner.Image(tuner.Out(volume), kind="3d"), tuner.Image(weights, kind="buffer"), weights]
    """

    array: Any
    normalized: bool = False
    kind: str = "2d"
    channel_order: str | None = None


@dataclass(frozen=True, eq=False)
class Derived:
    """An argument that is made from the config, such as weights in the layout that it wants.

    Args:
        function: Takes the config and the sizes as a mapping, and returns an array, an `Image` or any other form of
            argument. It is called again only for other values of the parameters that it read.
        shape: The shape of the array that it returns, as numbers or expressions. Each result is checked against it.
            Where the array follows a `Range`, a C header needs this to know the buffer's size.

    Example:
        tuner.Derived(lambda config: weights.T.copy() if config["TRANSPOSED"] else weights)
        tuner.Derived(lambda config: x[: config["N"]], shape=["N"])
    """

    function: Callable[[Mapping[str, Any]], Any]
    shape: Sequence[Amount] | Amount | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """One of several launches that are checked and timed together.

    Args:
        entry: The kernel's name in the source.
        args: Its arguments, as for `tune_kernel`. An object that is an argument of two steps is one buffer.
        global_size: The work-items on each axis, as numbers, expressions or functions of the config.
        local_size: Likewise, the size of a work-group. None leaves it to the driver.
        global_offset: Likewise, the first work-item's global id. None stands for zeros.

    Example:
        partial = tuner.Scratch(shape=["N // RUN"], dtype=np.float32)
        steps = [
            tuner.Step("sum_runs", [partial, x], global_size=["N // RUN"]),
            tuner.Step("sum_all", [tuner.Out(total), partial], global_size=[1]),
        ]
    """

    entry: str
    args: Sequence[Any]
    global_size: Any
    local_size: Any = None
    global_offset: Any = None


@dataclass(frozen=True, eq=False)
class DataSet:
    """Further data that every config must get right. It is never timed. What it leaves out is the call's own.

    Args:
        args: The kernel's arguments, as for `tune_kernel`.
        expected: Their expected values, in the same forms. A call's `Baseline` serves here too, and so does its
            function of the config where the arguments are the call's own.
        constants: Other values for some of the call's constants, such as a size that no tile divides.
        sizes: Other values for some of its sizes. These are macros, so each config is built once more.
        steps: In place of `args`, where the call has steps.
        check: A function of (outputs, config), in place of the call's.

    Example:
        odd = x[:1001]
        data_sets=[tuner.DataSet([tuner.Out(odd), odd, np.int32(1001)], expected=[2 * odd], constants={"N": 1001})]
    """

    args: Sequence[Any] | None = None
    expected: Any = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    sizes: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    steps: Sequence[Step] | None = field(default=None, kw_only=True)
    check: Callable[[list[Any], dict[str, Any]], object] | None = field(default=None, kw_only=True)
