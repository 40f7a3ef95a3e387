"""``python -m sb_espnet_ext`` is ``sb-espnet``, for launchers such as ``torchrun -m``."""

from sb_espnet_ext.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
