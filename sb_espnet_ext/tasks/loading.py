"""Open a model directory or an export as its task's inference class."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb_espnet_ext.config.model_info import INFO_FILE, MODEL_SUBDIRECTORY, ModelInfo
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError, require_packages
from sb_espnet_ext.runtime.hub import HUB_PREFIX, REPOSITORY_NAME, parse_repository_name
from sb_espnet_ext.runtime.network import Network
from sb_espnet_ext.runtime.onnx_network import OnnxNetwork, get_thread_count
from sb_espnet_ext.runtime.stored_graph import read_stored_graph
from sb_espnet_ext.tasks.foreign_formats import reject_foreign_format
from sb_espnet_ext.tasks.registry import TASK_SPECS, get_task_spec
from sb_espnet_ext.tasks.stock_directories import (
    download_model,
    is_stock_directory,
    open_stock_directory,
)

if TYPE_CHECKING:
    from sb_espnet_ext.runtime.modules import ModelModules

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "models"


def locate_model(model: str | Path) -> Path:
    """Return the export or the model directory that ``model`` denotes."""
    path = Path(model).expanduser()
    candidates = path, path / MODEL_SUBDIRECTORY
    directories = [candidate for candidate in candidates if (candidate / INFO_FILE).is_file()]
    bundled = {file.stem: file for file in BUNDLED_DIRECTORY.glob("*.onnx")}
    if isinstance(model, str) and model in bundled:
        if directories:
            raise InputError(
                f"{model} is both a bundled model and a local one: pass ./{model} or "
                f"{bundled[model]}"
            )
        return bundled[model]
    if path.exists():
        return directories[0] if directories else path
    if repository := parse_repository_name(model):
        return download_model(repository)
    hint = f"; for a Hugging Face repository, pass {HUB_PREFIX}{model}"
    raise InputError(
        f"{model}: no such directory or file; the bundled models are {[*bundled]}"
        + (hint if REPOSITORY_NAME.fullmatch(str(model)) else "")
    )


def read_model_info(directory: Path) -> tuple[TaskSpec, ModelInfo]:
    if is_stock_directory(directory):
        info = open_stock_directory(directory).read_info()
    else:
        info = ModelInfo.read(directory)
    return get_task_spec(info.task, info.toolkit, directory), info


def read_export(path: Path) -> tuple[TaskSpec, OnnxNetwork]:
    graph = path.read_bytes()
    # The thread count depends on the task, and the metadata is parsed only with the session.
    spec = max(TASK_SPECS, key=lambda spec: graph.rfind(f'"task": "{spec.name}"'.encode()))
    try:
        network = OnnxNetwork(graph, path, get_thread_count(spec))
    except InputError:
        reject_foreign_format(path)
        raise
    return get_task_spec(network.info.task, network.info.toolkit, path), network


def load_modules(
    model: str | Path, trust_remote_code: bool = False
) -> tuple[TaskSpec, ModelInfo, "ModelModules"]:
    """Return the unfused modules of a model that ``load`` opens, on the CPU and in eval mode."""
    path = locate_model(model)
    if path.is_file():
        read_export(path)
        raise InputError(f"{model} is an export, which has no trainable weights; pass a directory")
    spec, info = read_model_info(path)
    return spec, info, read_modules(spec, path, info, trust_remote_code)


def read_modules(
    spec: TaskSpec, directory: Path, info: ModelInfo, trust_remote_code: bool = False
) -> "ModelModules":
    require_packages("torch", "hyperpyyaml", "onnx")
    if info.toolkit == "espnet":
        from sb_espnet_ext.espnet import loading as espnet_loading

        modules = espnet_loading.read_modules(spec, directory, info, trust_remote_code)
    elif is_stock_directory(directory):
        from sb_espnet_ext.speechbrain.stock_directory import SpeechBrainDirectory

        return SpeechBrainDirectory(directory).read_modules(info, trust_remote_code)
    else:
        from sb_espnet_ext.speechbrain import loading as speechbrain_loading

        modules = speechbrain_loading.read_modules(spec, directory, trust_remote_code)
    front_end_rate = getattr(modules.front_end, "sample_rate", info.sample_rate)
    _check_unedited(directory, "sample_rate", info.sample_rate, front_end_rate)
    return modules


def _check_unedited(directory: Path, name: str, found: int, expected: int) -> None:
    if found != expected:
        raise InputError(
            f"{directory / INFO_FILE}: its {name} is {found}, and the model was trained with "
            f"{expected}; only the threshold and the text of the labels can be edited"
        )


def open_model(
    spec: TaskSpec,
    directory: Path,
    info: ModelInfo,
    device: str,
    precision: str = "fp32",
    trust_remote_code: bool = False,
) -> Any:
    """Return the inference class of a model directory, on its fastest network."""
    model_class = spec.import_member("inference", spec.model_class)
    if spec.graph_output is None:
        return model_class.from_directory(directory, info, device, precision, trust_remote_code)
    if (device, precision) == ("cpu", "fp32") and not is_stock_directory(directory):
        stored_graph = read_stored_graph(directory, get_thread_count(spec))
        if stored_graph is not None:
            _check_unedited(
                directory, "sample_rate", info.sample_rate, stored_graph.info.sample_rate
            )
            _check_unedited(
                directory, "label count", len(info.labels), len(stored_graph.info.labels)
            )
            stored_graph.info = info  # users may edit the threshold and the labels in model.json
            return model_class(stored_graph)
    modules = read_modules(spec, directory, info, trust_remote_code)
    return model_class(_build_network(spec, info, modules, device, precision))


def _build_network(
    spec: TaskSpec, info: ModelInfo, modules: "ModelModules", device_name: str, precision: str
) -> Network:
    """Return the fastest network that needs no tracing."""
    from sb_espnet_ext.export.graph import build_graph, find_tenet_head, verify_graph
    from sb_espnet_ext.runtime.torch_network import create_optimized_network, parse_device
    from sb_espnet_ext.runtime.torch_stream import TorchStreamingNetwork

    device = parse_device(device_name)
    has_fast_graph = spec.is_streaming or find_tenet_head(modules)
    if has_fast_graph and (device.type, precision) == ("cpu", "fp32"):
        network = OnnxNetwork(build_graph(spec, info, modules), "the model", get_thread_count(spec))
        if spec.is_streaming:  # its graph is built for any subclass of TENet
            verify_graph(network, modules)
        return network
    if spec.is_streaming:
        return TorchStreamingNetwork(info, modules.fuse_encoder(), device, precision)
    return create_optimized_network(info, modules, device, precision)
