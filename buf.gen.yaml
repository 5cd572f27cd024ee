# `npm run generate` compiles all .proto files as one module, and writes a *_pb.ts file beside each.
version: v2
inputs:
  - directory: packages
plugins:
  - local: protoc-gen-es
    out: packages
    opt: [target=ts, import_extension=js]
