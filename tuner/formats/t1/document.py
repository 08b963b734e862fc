"""The parts of a T1 file that bear on a run. The names are the format's own."""

import difflib
import json
from pathlib import Path
from typing import Any, Literal

import pydantic

from tuner.core.fields import explain_findings
from tuner.errors import InputError
from tuner.support.files import read_text

Number = int | float
# Keys of the schema that have no effect here. They are listed so that none is taken for a misspelling.
_IGNORED = ("Device", "Profiling", "SimulationInput", "General", "Attributes", "Parameters", "MemType", "Output")


class _Part(pydantic.BaseModel):
    """A JSON object of a T1 file."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_misspellings(cls, values: Any) -> Any:
        """Refuse a key that is nearly an absent one. Any other passes, since real files carry other tools' keys."""
        if isinstance(values, dict):
            absent = {name.lower(): name for name in cls.model_fields if name not in values}
            for key in values.keys() - cls.model_fields.keys() - set(_IGNORED):
                if near := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.85):
                    raise ValueError(f"unknown key {key!r}; did you mean {absent[near[0]]!r}?")
        return values


class TuningParameter(_Part):
    """A tunable macro. Its `Values` are a list, or an expression that gives one."""

    Name: str
    Type: Literal["int", "uint", "float", "bool", "string"]
    Values: str | list[Any]
    Default: Any = None


class Condition(_Part):
    Expression: str


class SpacePart(_Part):
    TuningParameters: list[TuningParameter]
    Conditions: list[Condition] = []


class Extent(_Part):
    """A launch size, as an expression for each axis."""

    X: str
    Y: str | None = None
    Z: str | None = None


class Filled(_Part):
    """An array and how it is filled: what an argument and a reference share."""

    Name: str | None = None
    FillType: Literal["Constant", "Random", "Generator", "Script", "BinaryRaw", "BinaryHDF"] = "Constant"
    FillValue: Number | str | None = None
    DataSource: str | None = None
    RandomSeed: pydantic.NonNegativeInt | None = None


class Argument(Filled):
    Type: str
    MemoryType: Literal["Scalar", "Vector", "Local", "Symbol"]
    Size: str | None = None
    TypeSize: pydantic.PositiveInt | None = None
    AccessType: Literal["ReadOnly", "WriteOnly", "ReadWrite"] = "ReadWrite"


class ReferenceArgument(Filled):
    """The expected values of the argument `TargetName`."""

    TargetName: str
    ValidationMethod: Literal["AbsoluteDifference", "SideBySideComparison", "SideBySideRelativeComparison"] = (
        "SideBySideComparison"
    )
    ValidationThreshold: pydantic.NonNegativeFloat | None = None


class KernelPart(_Part):
    """The kernel and its launch. `ProblemSize` and the `GridDiv` lists belong to Kernel Tuner's dialect."""

    Language: str
    KernelName: str
    KernelFile: str
    GlobalSize: Extent | None = None
    LocalSize: Extent
    GlobalSizeType: Literal["OpenCL", "CUDA", "Vulkan"] = "OpenCL"
    CompilerOptions: list[str] = []
    SharedMemory: pydantic.NonNegativeInt = 0
    Arguments: list[Argument] = []
    ReferenceArguments: list[ReferenceArgument] = []
    ProblemSize: list[int | str] | int | None = None
    GridDivX: list[str] = []
    GridDivY: list[str] = []
    GridDivZ: list[str] = []


class BudgetPart(_Part):
    Type: Literal["TuningDuration", "ConfigurationCount", "ConfigurationFraction"]
    BudgetValue: pydantic.PositiveFloat


class SearchPart(_Part):
    Name: str


class Document(_Part):
    ConfigurationSpace: SpacePart
    KernelSpecification: KernelPart
    Budget: list[BudgetPart] = []
    Search: SearchPart | None = None


def read_document(path: Path) -> Document:
    """Read a T1 file. Raises InputError where it is no JSON, is not for OpenCL, or does not fit the schema."""
    text = read_text(path)
    try:
        values = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON, which allows no comments or trailing commas: {error}") from None

    # Checked before the schema, whose findings would hide that this is another kind of file.
    if not isinstance(values, dict) or not isinstance(kernel := values.get("KernelSpecification"), dict):
        raise InputError(f"{path}: not a T1 file, since it has no KernelSpecification; campaigns are .toml files")
    if (language := str(kernel.get("Language", "OpenCL"))).strip().lower() != "opencl":
        raise InputError(f"{path}: KernelSpecification.Language is {language}, and only OpenCL kernels can be run")

    try:
        return Document.model_validate(values)
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: {explain_findings(error, 'key')}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise ValueError(f"the key {key!r} is given twice, with different values")
        values[key] = value
    return values
