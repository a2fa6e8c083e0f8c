"""Build hook: generates poolserve.v1 from the .proto files, and puts those in the sdist."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProtoHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        top = root if (root / "PKG-INFO").exists() else root.parents[1]  # An sdist, or a checkout.
        protos = sorted(top.glob("proto/poolserve/v1/*.proto"))
        if self.target_name == "sdist":
            for file in [*protos, top / "LICENSE"]:
                build_data["force_include"][str(file)] = str(file.relative_to(top))
            return
        flags = [f"-I{top / 'proto'}", f"--python_out={root / 'src'}", f"--pyi_out={root / 'src'}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *protos], check=True)
        (root / "src/poolserve/v1/__init__.py").touch()
        build_data["extra_metadata"][str(top / "LICENSE")] = "LICENSE"
