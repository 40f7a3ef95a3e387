"""Places the ``.pth`` file that registers the classes with ESPnet. The metadata is in setup.cfg."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = "import sb_espnet_ext.import_hook as hook; hook.install()\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable install leaves build_lib out of its wheel.
        install = self.get_finalized_command("install")
        target = Path(install.install_lib if self.editable_mode else self.build_lib)
        target.mkdir(parents=True, exist_ok=True)
        (target / "sb_espnet_ext.pth").write_text(HOOK, encoding="utf-8")


setup(cmdclass={"build_py": BuildWithHook})
