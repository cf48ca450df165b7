version: v2
plugins:
  - {local: [go, tool, protoc-gen-go], out: ., opt: module=slipway.dev/slipway}
  - {local: [go, tool, protoc-gen-go-grpc], out: ., opt: module=slipway.dev/slipway}
