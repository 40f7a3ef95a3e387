"""The tasks. A new task adds its package, a YAML file, and a row here."""

from typing import TYPE_CHECKING

from sb_espnet_ext.config.task_spec import GraphOutput, TaskSpec
from sb_espnet_ext.errors import InputError

if TYPE_CHECKING:
    from sb_espnet_ext.tasks.asr.inference import Recognizer
    from sb_espnet_ext.tasks.kws.clips.inference import Classifier
    from sb_espnet_ext.tasks.kws.streams.inference import Spotter
    from sb_espnet_ext.tasks.separation.inference import Separator
    from sb_espnet_ext.tasks.speaker.inference import Verifier

type Model = Classifier | Spotter | Recognizer | Verifier | Separator

TASK_SPECS = (
    TaskSpec(
        "kws",
        f"{__package__}.kws.clips",
        commands=("classify",),
        model_class="Classifier",
        evaluator_class="ClassificationEvaluator",
        brain_class="KeywordBrain",
        espnet_class="KeywordTask",
        speechbrain_modules=("embedding_model", "classifier"),
        graph_output=GraphOutput("log_probs", ("classes",)),
        is_single_threaded=True,
    ),
    TaskSpec(
        "spotting",
        f"{__package__}.kws.streams",
        commands=("classify", "spot"),
        model_class="Spotter",
        evaluator_class="SpottingEvaluator",
        brain_class="SpottingBrain",
        speechbrain_modules=("model",),
        graph_output=GraphOutput("log_probs", ("steps", "classes")),
        is_streaming=True,
        is_single_threaded=True,
        has_threshold=True,
    ),
    TaskSpec(
        "asr",
        f"{__package__}.asr",
        commands=("transcribe",),
        model_class="Recognizer",
        evaluator_class="RecognitionEvaluator",
        brain_class="CTCBrain",
        espnet_class="RecognitionTask",
        speechbrain_modules=("model",),
        graph_output=GraphOutput("log_probs", ("frames", "tokens")),
    ),
    TaskSpec(
        "speaker",
        f"{__package__}.speaker",
        commands=("embed", "verify"),
        model_class="Verifier",
        evaluator_class="VerificationEvaluator",
        brain_class="SpeakerBrain",
        espnet_class="VerificationTask",
        speechbrain_modules=("embedding_model",),
        training_modules=("classifier",),
        graph_output=GraphOutput("embedding", ("size",)),
        has_threshold=True,
    ),
    TaskSpec(
        "separation",
        f"{__package__}.separation",
        commands=("separate",),
        model_class="Separator",
        evaluator_class="SeparationEvaluator",
        espnet_class="SeparationTask",
    ),
)


def get_task_spec(task: str, toolkit: str, source: object) -> TaskSpec:
    """Return the row for the ``task`` and ``toolkit`` of ``source``, a recipe or a model."""
    for spec in TASK_SPECS:
        if spec.name == task and toolkit in spec.list_toolkits():
            return spec
    supported = "; ".join(
        f"{spec.name} in {' or '.join(spec.list_toolkits())}" for spec in TASK_SPECS
    )
    raise InputError(
        f"{source}: task={task!r} with toolkit={toolkit!r} is unsupported; expected {supported}"
    )
