"""Registers this package's classes with each of ESPnet's tasks as it is imported.

``sb_espnet_ext.pth`` runs ``install`` whenever Python starts, so it reaches the workers that ESPnet
spawns. For the same reason this module imports only what Python has loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

ENABLE_VARIABLE = "SB_ESPNET_EXT_AUTOREGISTER"
REGISTRY_MODULE = "sb_espnet_ext.espnet.registry"


class _TaskFinder:
    """Delegates to the other finders, and registers after a task module has been executed."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if not name.startswith("espnet2.tasks."):
            return None
        finders = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        exec_module = spec.loader.exec_module

        def exec_and_register(module: "ModuleType") -> None:
            from importlib import import_module

            exec_module(module)
            try:
                import_module(REGISTRY_MODULE).register_in(module)
            except Exception as error:  # a failure of ours must not break ESPnet's own classes
                print(f"sb_espnet_ext could not register in {name}: {error!r}", file=sys.stderr)

        spec.loader.exec_module = exec_and_register  # type: ignore[method-assign]
        return spec


def install() -> None:
    """Add the import hook, unless ``SB_ESPNET_EXT_AUTOREGISTER=0``. It is idempotent."""
    is_disabled = os.environ.get(ENABLE_VARIABLE, "1").lower() in ("0", "false", "no", "off")
    if not is_disabled and _TaskFinder not in sys.meta_path:
        sys.meta_path.insert(0, _TaskFinder)
