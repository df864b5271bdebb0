"""Each way of installing gives all three imports, from outside the checkout."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CHECK = """
import sys, robust_rag, langchain_robust_rag
import llama_index.llms.neighbour, llama_index.llms.robust_rag
from pathlib import Path
for module in (robust_rag, langchain_robust_rag, llama_index.llms.robust_rag):
    assert module.RobustLLM() and module.__file__.startswith(sys.argv[1]), module.__file__
package = Path(robust_rag.__file__).parent
assert list(package.glob("adapters/bundled/*/*.safetensors"))
assert list(package.glob("data/starter/*.jsonl"))
assert list(package.glob("reports/templates/*.html"))
"""
ANSWER = """
core = robust_rag.RobustLLM(max_tokens=4)
question, false = "What is the capital of France?", ["Marseille is the capital of France."]
with core.capture() as answers:
    core.answer(question, false)
    langchain_robust_rag.RobustLLM(core=core).invoke(question, context=false)
    llama_index.llms.robust_rag.RobustLLM(core=core).complete(question, context=false)
assert [answer.verdict for answer in answers] == ["conflict"] * 3
"""


@pytest.mark.parametrize(
    "editable", [pytest.param(False, marks=pytest.mark.real_model), True], ids=["wheel", "editable"]
)
def test_all_three_imports_work_beside_another_llamaindex_integration(tmp_path, editable):
    venv.create(tmp_path / "env")
    paths = sysconfig.get_paths("venv", vars={"base": tmp_path / "env"})
    python, site = Path(paths["scripts"]) / "python", Path(paths["purelib"])
    # The dependencies are borrowed; this environment's own .pth files are not read.
    (site / "zz_dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (site / "llama_index/llms/neighbour").mkdir(parents=True)
    (site / "llama_index/llms/neighbour/__init__.py").touch()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    target = ["-e", ROOT] if editable else [ROOT]
    subprocess.run([python, "-m", "pip", *install, *target], check=True, env=env)

    check, expected = (CHECK, ROOT) if editable else (CHECK + ANSWER, site)
    subprocess.run([python, "-c", check, expected], check=True, cwd=tmp_path, env=env)
