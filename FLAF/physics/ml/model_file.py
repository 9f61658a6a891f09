"""A trained model on disk: one line of JSON, then the pickled pipeline."""

import json
import pickle
from pathlib import Path
from typing import Any

import sklearn

from FLAF.errors import FormatError
from FLAF.physics.tuples.layout import check_version

FORMAT_VERSION = 1


def write_model(pipeline: Any, target: Path) -> None:
    header = {"version": FORMAT_VERSION, "scikit-learn": sklearn.__version__}
    with target.open("wb") as file:
        file.write(json.dumps(header).encode() + b"\n")
        pickle.dump(pipeline, file, protocol=5)


def read_model(source: Path) -> Any:
    """Return the fitted pipeline. Unpickling runs code, so the file must be trustworthy."""
    with source.open("rb") as file:
        try:
            header = json.loads(file.readline())
            check_version(header["version"], FORMAT_VERSION, str(source))
            # scikit-learn does not promise the same predictions from another release's pickle.
            if header["scikit-learn"] != sklearn.__version__:
                raise FormatError(
                    f"{source} was trained with scikit-learn {header['scikit-learn']}, and this is "
                    f"{sklearn.__version__}. Use one release on the submit host and in all jobs."
                )
            return pickle.load(file)
        except (ValueError, KeyError, TypeError, EOFError, pickle.UnpicklingError) as error:
            raise FormatError(f"{source} is damaged. Remove it, and train again.") from error
