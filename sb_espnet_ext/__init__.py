"""Speech networks and recipes for SpeechBrain and ESPnet.

``load`` opens a trained model, ``train`` runs a recipe, and ``evaluate`` scores a model. Importing
this package imports neither toolkit, nor torch.
"""

# Python imports this module at every start, for the import hook, so it must import nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from sb_espnet_ext.api import evaluate as evaluate
    from sb_espnet_ext.api import load as load
    from sb_espnet_ext.api import train as train
    from sb_espnet_ext.version import __version__ as __version__
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        modules = {"load": "api", "train": "api", "evaluate": "api", "__version__": "version"}
        module_name = modules.get(name)
        if module_name is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{module_name}"), name)
