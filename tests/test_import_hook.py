"""The hook that registers this package's classes with ESPnet."""

from helpers import run_python, write_text

from sb_espnet_ext.import_hook import ENABLE_VARIABLE

WITH_HOOK_DISABLED = """
from espnet2.tasks import cls, enh_s2t
slots = [*cls.CLSTask.class_choices_list, *enh_s2t.EnhS2TTask.class_choices_list]
stock_classes = [dict(slot.classes) for slot in slots]
assert not any("sb_espnet" in str(classes) for classes in stock_classes)

from sb_espnet_ext.espnet import MultiMask, register
register()
register()
assert enh_s2t.enh_mask_module_choices.get_class("ext_multi_mask") is MultiMask
assert "tenet" in cls.encoder_choices.classes
assert all(stock.items() <= slot.classes.items() for stock, slot in zip(stock_classes, slots))
"""
WITH_SPAWNED_WORKER = """
import multiprocessing

def list_encoders():
    from espnet2.tasks.cls import encoder_choices
    return list(encoder_choices.classes)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(list_encoders))
"""


def list_imported_modules(statement):
    return set(run_python("-c", f"{statement}; import sys; print(*sys.modules)").stdout.split())


def test_starting_python_imports_only_the_hook():
    modules = list_imported_modules("pass")
    own_modules = {name for name in modules if "espnet" in name and "editable" not in name}
    assert own_modules == {"sb_espnet_ext", "sb_espnet_ext.import_hook"}


def test_the_entry_point_imports_no_toolkit():
    modules = list_imported_modules("import sb_espnet_ext.cli.main")
    assert not {"torch", "speechbrain", "espnet2", "numpy"} & modules


def test_the_hook_can_be_disabled_and_register_replaces_no_stock_class():
    run_python("-c", WITH_HOOK_DISABLED, **{ENABLE_VARIABLE: "0"})


def test_registration_reaches_a_spawned_worker(tmp_path):
    script = write_text(tmp_path / "spawning.py", WITH_SPAWNED_WORKER)
    assert "tenet" in run_python(script).stdout.split()
