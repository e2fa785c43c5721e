"""Carry out docker/Dockerfile's steps in a folder, where there is no container engine.

The system's Python stands for the base image. Root installs, and the image's user then runs it,
so that user can write only where the image or a volume would let it.
"""

import json
import os
import re
import shutil
import subprocess
from string import Template

from tests.kafka.broker import ROOT

INSTALLED_AT = "/opt/millwatch"


def _stages():
    stages = {}
    text = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", " ")
    for verb, rest in re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE):
        if verb == "FROM":
            steps = stages[rest.split()[-1]] = []
        else:
            steps.append((verb, rest))
    return stages


class Image:
    def __init__(self, root):
        self.root, self.scratch = root, root / "tmp"
        self.scratch.mkdir(parents=True)
        self.scratch.chmod(0o1777)
        self.environment = {"PATH": "/usr/bin:/bin", "TMPDIR": str(self.scratch)}
        self.entrypoint, self.command, self.user = [], [], 0

    def build(self, stage, **arguments):
        for verb, rest in _stages()[stage]:
            rest = self._moved(re.sub(r"(?<![\w/])/tmp\b", str(self.scratch), rest))
            match verb:
                case "ENV":
                    pairs = Template(rest).substitute(self.environment).split()
                    self.environment |= dict(pair.split("=", 1) for pair in pairs)
                case "COPY":
                    self._copy(rest.split()[1])
                case "RUN":
                    network = {
                        name: value
                        for name, value in os.environ.items()
                        if re.match(r"PIP_|SSL_CERT|.*_PROXY$", name, re.IGNORECASE)
                    }
                    environment = network | self.environment | arguments
                    subprocess.run(rest, shell=True, env=environment, cwd=self.root, check=True)
                case "USER":
                    self.user = int(rest.split(":")[0])
                case "ENTRYPOINT":
                    self.entrypoint = json.loads(rest)
                case "CMD":
                    self.command = json.loads(rest)
                case _:
                    assert verb in ("ARG", "EXPOSE", "WORKDIR"), f"{verb} is not carried out here"

    def start(self, arguments=None, entrypoint=None, **variables):
        return subprocess.Popen(
            [*(entrypoint or self.entrypoint), *map(str, arguments or self.command)],
            env=self.environment | variables,
            cwd=self.scratch,
            user=self.user,
            group=self.user,
            extra_groups=[],
        )

    def _moved(self, text):
        return text.replace(INSTALLED_AT, f"{self.root}{INSTALLED_AT}")

    def _copy(self, target):
        rules = (ROOT / "docker/Dockerfile.dockerignore").read_text()
        for name in re.findall(r"^!(.+)$", rules, re.MULTILINE):
            source, copy = ROOT / name, self.root / target / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                copy.write_text(self._moved(source.read_text()))
