import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("place", ["loading", "tokenizer", "step", "stream"])
def test_parent_and_child_both_answer_after_a_fork_during_a_call(place):
    script = Path(__file__).with_name("forking.py")
    done = subprocess.run([sys.executable, script, place], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
