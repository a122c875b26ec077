"""Install the wheel, the sdist and the last commit in turn, and run the demo from each."""

import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

CHECK = """
import pathlib, sys
from importlib.metadata import version
from importlib.util import find_spec
import polymnlogit

folder = pathlib.Path(polymnlogit.__file__).resolve().parent
assert folder.is_relative_to(pathlib.Path(sys.prefix).resolve()), folder
assert (folder / "py.typed").exists()
assert polymnlogit.__version__ == version("polymnlogit")
for name in ("matplotlib", "sklearn", "dask", "datasets", "tests"):
    assert find_spec(name) is None, name
for name in polymnlogit.datasets.names():
    assert len(polymnlogit.datasets.load(name)), name
"""


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT, folder=folder)
        shutil.copy(ROOT / "docs" / "demo.py", folder)
        venv.create(folder / "env", with_pip=True)
        python = folder / "env" / "bin" / "python"
        (wheel,), (sdist,) = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
        for source in (wheel, sdist, f"git+{ROOT.as_uri()}"):
            run(python, "-m", "pip", "install", "--no-compile", source, folder=folder)
            run(python, "-I", "-c", CHECK, folder=folder)
            # The log-likelihood of the demo's model.
            if "-1700.12" not in run(python, "-I", "demo.py", folder=folder):
                sys.exit(f"{source}: the demo printed the wrong log-likelihood")
            run(python, "-m", "pip", "uninstall", "--yes", "polymnlogit", folder=folder)
            print("ok", getattr(source, "name", source))


if __name__ == "__main__":
    main()
