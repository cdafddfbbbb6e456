"""The contributor's guide, docs/architecture.md: its code runs as it is written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import summary_of

ROOT = Path(__file__).parents[2]


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_a_new_objective_is_one_module_and_one_yaml_file(tmp_path):
    package = shutil.copytree(ROOT / "dptrain", tmp_path / "dptrain")
    shutil.copytree(ROOT / "conf", package / "conf")
    (package / "objectives/poisson.py").write_text(*blocks("architecture.md"))
    (package / "conf/objective/poisson.yaml").write_text(*blocks("architecture.md", "yaml"))
    (tmp_path / "a.csv").write_text(
        "x,visits\n" + "".join(f"{row % 4},{2 ** (row % 4)}\n" for row in range(400))
    )
    program = (
        "import dptrain\n"
        "table = 'dataset=table dataset.path=a.csv dataset.label=visits '\n"
        "table += 'noise=none clip=none optimizer.lr=0.1 '\n"
        "dptrain.run(table + 'objective=poisson objective.exposure=2 hydra.run.dir=run')\n"
        "print(*dptrain.load('run').predict('a.csv')['expected_visits'][:4].round())\n"
        "dptrain.run(table + 'objective=poisson objective.exposure=0')\n"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1.0 2.0 4.0 8.0\n", done.stderr
    assert "objective.exposure must be a finite number above 0" in done.stderr
    assert summary_of(tmp_path / "run")["test_mae"] < 0.2
    assert "test MAE against epoch" in (tmp_path / "run/report.html").read_text()
