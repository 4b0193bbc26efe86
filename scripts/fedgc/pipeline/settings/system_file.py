"""Reading the file that simulation.system names. NumPy is loaded only if there is one."""

import zipfile
from pathlib import Path
from typing import Any

from fedgc.core.messages import FedGCError

_MATRICES, _LAYOUT = ("A", "C", "Q", "R"), ("processes", "state_dims", "sensor_dims")


def read_system(path: str) -> dict[str, Any]:
    """The arguments of `StateSpace`, which checks them. Other arrays in the file are not read."""
    import numpy as np

    def refusal(fault: str) -> FedGCError:
        return FedGCError(
            f"simulation.system: {path} {fault}. Write it with numpy.savez(path, A=A, C=C, Q=Q, "
            'R=R, processes=["a", "b"], state_dims=[2, 2], sensor_dims=[8, 8]).'
        )

    if not Path(path).is_file():
        raise refusal(f"is not there, seen from the working folder, {Path.cwd()}")
    try:
        with Path(path).open("rb") as content, np.lib.npyio.NpzFile(content) as file:
            arrays = {key: file[key] for key in (*_MATRICES, *_LAYOUT) if key in file}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise refusal("is no npz file of plain numbers and text") from None
    if missing := [key for key in (*_MATRICES, *_LAYOUT) if key not in arrays]:
        raise refusal(f"lacks {', '.join(missing)}")
    names = arrays["processes"].astype(str).ravel().tolist()
    if {arrays[key].shape for key in _LAYOUT} != {(len(set(names)),)}:
        raise refusal("needs distinct processes, each with one of state_dims and of sensor_dims")
    return {
        **{key: arrays[key] for key in _MATRICES},
        "states": dict(zip(names, arrays["state_dims"].tolist(), strict=True)),
        "sensors": dict(zip(names, arrays["sensor_dims"].tolist(), strict=True)),
    }
