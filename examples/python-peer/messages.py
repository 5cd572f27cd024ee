"""The protobuf modules, which `protoc` generates into a temporary directory on import."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE_ROOT = Path(__file__).resolve().parents[2]

with tempfile.TemporaryDirectory() as output_directory:
    proto_files = sorted(PACKAGE_ROOT.glob("packages/*/src/pb/*.proto"))
    include_options = sorted({f"--proto_path={file.parent}" for file in proto_files})
    subprocess.run(["protoc", *include_options, f"--python_out={output_directory}", *proto_files], check=True)
    sys.path.insert(0, output_directory)
    block_sync_pb = importlib.import_module("block_sync_pb2")
    chunks_pb = importlib.import_module("chunks_pb2")
    exchange_pb = importlib.import_module("exchange_pb2")
    relay_pb = importlib.import_module("relay_pb2")
    status_pb = importlib.import_module("status_pb2")
    sys.path.remove(output_directory)
