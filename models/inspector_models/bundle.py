"""Model bundles: directories with an ONNX graph, its manifest, and a reference input and output."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel, ValidationError

from inspector_models.arrays import Floats
from inspector_models.errors import InputError, format_validation_error
from inspector_models.rig import REFERENCE_DIR, OpticRig, RingRig
from inspector_models.validation import build_file_error, is_directory, is_file

Instrument = Literal["ring", "optic"]
SIZER_DIRECTORY, FINDER_DIRECTORY = "sizer", "finder"
SUBMODEL_DIRECTORIES = {"ring": SIZER_DIRECTORY, "optic": FINDER_DIRECTORY}
GRAPH_FILE = "model.onnx"
MANIFEST_FILE = "manifest.json"
CHECK_FILE = "check.npz"
OUTPUT_TOLERANCE = 1e-3  # absolute and relative, against the reference output
DAMAGED_MODEL_HINT = "copy or train the model again"


class Manifest(BaseModel):
    """The contents of `manifest.json`: the rig that a model is for, its classes and its provenance."""

    format_version: Literal[1] = 1
    instrument: Instrument
    rig: dict[str, float]
    preparation: dict[str, Any]  # parameters of the preprocessing that precedes the graph
    classes: dict[str, list[str]]
    training_command: str
    trained_on: str
    scores: dict[str, float]
    graph_sha256: str = ""


def find_bundle_directory(instrument: Instrument, name: str) -> Path:
    """Return the directory of the shipped `instrument` model called `name`, or else `name` as a path."""
    shipped_directory = REFERENCE_DIR / instrument / name
    return shipped_directory if is_file(shipped_directory / MANIFEST_FILE) else Path(name)


def find_submodel_directory(instrument: Instrument, bundle_directory: Path, name: str) -> Path:
    """Return subdirectory `name` of `bundle_directory`, or of the default `instrument` model if absent."""
    if is_directory(bundle_directory / name):
        return bundle_directory / name
    return find_bundle_directory(instrument, "default") / name


def read_manifest(bundle_directory: Path) -> Manifest:
    """Read and validate the manifest in `bundle_directory`. Raise InputError if that fails."""
    path = bundle_directory / MANIFEST_FILE
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except OSError as error:
        raise build_file_error(f"model {bundle_directory}: {error.filename}", error) from error
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}", code="invalid_model") from error


def open_session(graph: bytes) -> Any:
    """Return a single-threaded ONNX Runtime CPU session for the serialized `graph`."""
    # Recent Linux builds upload telemetry unless this variable is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The default pins a spinning thread to each core, which would starve the I2C polling.
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # the arena never releases the memory of the largest batch
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Bundle:
    """A loaded model. `name` is a shipped model's name or a bundle directory.

    Loading raises InputError unless the model was trained for `rig`, its graph has the manifest's checksum,
    and it reproduces its reference output.
    """

    def __init__(self, name: str, rig: RingRig | OpticRig) -> None:
        instrument: Instrument = "ring" if isinstance(rig, RingRig) else "optic"
        self.directory, self.rig = find_bundle_directory(instrument, name), rig
        self.manifest = read_manifest(self.directory)
        try:
            graph = (self.directory / GRAPH_FILE).read_bytes()
            reference_tensors = dict(np.load(io.BytesIO((self.directory / CHECK_FILE).read_bytes())))
        except OSError as error:
            raise build_file_error(f"model {name}: {error.filename}", error) from error
        except (BadZipFile, EOFError, ValueError) as error:
            raise InputError(
                f"{self.directory / CHECK_FILE}: the file is damaged",
                code="invalid_model",
                hint=DAMAGED_MODEL_HINT,
            ) from error
        self._require_matching_rig(name, instrument, rig.model_dump())
        if (checksum := hashlib.sha256(graph).hexdigest()) != self.manifest.graph_sha256:
            raise InputError(
                f"{self.directory / GRAPH_FILE}: the SHA-256 checksum does not match the manifest",
                code="invalid_model",
                expected=self.manifest.graph_sha256,
                actual=checksum,
                hint=DAMAGED_MODEL_HINT,
            )
        self._session = open_session(graph)
        self._require_reference_output(reference_tensors)

    def parse_preparation[Settings: BaseModel](self, settings_type: type[Settings]) -> Settings:
        """Return the manifest's preprocessing parameters, validated as `settings_type`."""
        try:
            return settings_type.model_validate(self.manifest.preparation)
        except ValidationError as error:
            raise InputError(
                f"{self.directory / MANIFEST_FILE}: preparation: {format_validation_error(error)}",
                code="invalid_model",
            ) from error

    def run(self, outputs: list[str], inputs: dict[str, Floats]) -> list[Floats]:
        """Return the tensors named in `outputs`. `inputs` are float32, with the batch on the first axis."""
        results: list[Floats] = self._session.run(outputs, inputs)
        return results

    def load_submodel(self, name: str) -> Bundle:
        """Load the bundle in subdirectory `name`, or else the shipped one, which must be for the same rig."""
        directory = find_submodel_directory(self.manifest.instrument, self.directory, name)
        return Bundle(str(directory.resolve()), self.rig)

    def _require_matching_rig(self, name: str, instrument: Instrument, rig: dict[str, float]) -> None:
        if self.manifest.instrument != instrument:
            raise InputError(
                f"model {name} is for another instrument",
                code="rig_mismatch",
                expected=instrument,
                actual=self.manifest.instrument,
            )
        differing_keys = [key for key, value in rig.items() if self.manifest.rig.get(key) != value]
        if differing_keys:
            raise InputError(
                f"model {name} was trained for another rig (see [rig.{instrument}])",
                code="rig_mismatch",
                expected=", ".join(f"{key} = {self.manifest.rig.get(key)}" for key in differing_keys),
                actual=", ".join(f"{key} = {rig[key]}" for key in differing_keys),
                hint=f"train one with: inspector train {instrument} --config CONFIG.toml --out DIRECTORY",
            )

    def _require_reference_output(self, reference_tensors: dict[str, Floats]) -> None:
        inputs = {tensor.name: reference_tensors[tensor.name] for tensor in self._session.get_inputs()}
        output_names = [tensor.name for tensor in self._session.get_outputs()]
        for name, actual in zip(output_names, self.run(output_names, inputs), strict=True):
            if not np.allclose(actual, reference_tensors[name], atol=OUTPUT_TOLERANCE, rtol=OUTPUT_TOLERANCE):
                raise InputError(
                    f"{self.directory}: the model's output {name} differs from the reference in {CHECK_FILE}",
                    code="invalid_model",
                    hint=DAMAGED_MODEL_HINT,
                )
