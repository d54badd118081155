"""Runs the commands of a walkthrough, and checks that they print what it shows."""

import os
import re
import subprocess

from .command import BACKWALK, PATIENCE, ROOT

# A command goes on after a backslash, and up to the END of a here-document.
_STEP = re.compile(
    r"^\$ (.*<<'END'\n(?:.*\n)*?END\n|(?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", re.MULTILINE
)


def follow(example, folder):
    return run_page(ROOT / "examples" / example / "README.md", folder)


def follow_in_debugger(example, prompt, debugger):
    return run_page_in_debugger(ROOT / "examples" / example / "README.md", prompt, debugger)


def run_page(page, folder):
    """Each shown line must be found, in order; `...` stands for anything. Returns the outputs."""
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / ".venv").symlink_to(BACKWALK.parents[1])
    text = page.read_text()
    path = f"{BACKWALK.parent}:{os.environ['PATH']}"
    outputs = []
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        for command, shown in _STEP.findall(block):
            done = subprocess.run(
                ["sh", "-c", command],
                cwd=folder,
                env={**os.environ, "PATH": path},
                input="",
                capture_output=True,
                text=True,
                errors="replace",
                timeout=PATIENCE,
                check=False,
            )
            assert done.returncode == 0, command + done.stdout + done.stderr
            printed = iter(" ".join(line.split()) for line in done.stdout.splitlines())
            for line in shown.splitlines():
                pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
                assert any(re.search(f"{pattern}$", one) for one in printed), (line, done.stdout)
            outputs.append(done.stdout)
    return outputs


def run_page_in_debugger(page, prompt, debugger):
    """The same for the commands after a prompt. `debugger` runs them, and returns the answers."""
    text = page.read_text()
    prompt = re.escape(prompt)
    steps = re.findall(rf"^{prompt} (.*)\n((?:(?!{prompt}|```).*\n)*)", text, re.MULTILINE)
    assert len(steps) > 2
    answers = debugger(*(command for command, _ in steps))
    for answer, (command, shown) in zip(answers, steps, strict=True):
        assert not re.search("packet error|^error: ", answer, re.MULTILINE), (command, answer)
        for words in filter(None, map(str.strip, re.split(r"\.\.\.|\n", shown))):
            assert " ".join(words.split()) in " ".join(answer.split()), (command, answer)
    return answers
