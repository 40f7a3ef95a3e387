"""Set up a run's ``--init_from``, whether the run is new or resumed."""

import logging
from functools import cache, partial
from pathlib import Path

from sb_espnet_ext.config.recipe_editor import RecipeEditor
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.training.initial_model import Architecture, ModelLoader, read_initial_model
from sb_espnet_ext.training.run_directory import INITIAL_MODEL_KEY
from sb_espnet_ext.training.trainer import Trainer

logger = logging.getLogger(__name__)


def prepare_fine_tuning(trainer: Trainer, load_modules: ModelLoader) -> None:
    """Fit the run's recipe to the initial model. A run with a checkpoint does not open that."""
    run, recipe = trainer.run, trainer.run.recipe
    name, record = recipe.load_optional_value("init_from"), run.initial_model_record
    if name is None and record is None:
        if recipe.load_optional_value("freeze_encoder") and not trainer.has_pretrained_weights():
            raise InputError("--freeze_encoder needs --init_from, or the encoder would stay random")
        return
    if name is not None:
        name, path = str(name), str(Path(str(name)).expanduser().absolute())
        if run.is_resumed and not (record and (name == record["name"] or path == record["path"])):
            raise InputError(
                f"{run.path} contains a run that differs in {INITIAL_MODEL_KEY}: omit --init_from "
                "to resume it, or choose another --output_folder"
            )
    options = recipe.load_value("sample_rate"), recipe.load_optional_value("trust_remote_code")
    read_model = partial(read_initial_model, name or record["path"], *options, load_modules)
    trainer.read_initial_model = cache(read_model)
    if record is None:
        architecture = trainer.read_initial_model().describe_architecture()
        run.initial_model_record = {
            "name": name,
            "path": path,
            "architecture": architecture._asdict(),
        }
    else:
        architecture = Architecture(**record["architecture"])
    architecture.check_class_names()

    editor = RecipeEditor(recipe, "--init_from")
    editor.set_key("sample_rate", architecture.sample_rate)
    trainer.adopt_architecture(editor, architecture)
    run.recipe = editor.build_recipe()
    if architecture.front_end:
        class_name, arguments = architecture.front_end
        settings = {key: value for key, value in arguments.items() if key != "filters"}
        logger.info("The initial model's front end: %s %s", class_name, settings)
