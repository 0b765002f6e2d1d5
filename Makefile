VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS = -s -w -X main.version=$(VERSION)
GORELEASER ?= go run github.com/goreleaser/goreleaser/v2@v2.17.0

GOARCH ?= $(shell go env GOARCH)
CONNECTOR = internal/connector/embedded/linux_$(GOARCH)/connector.so

.PHONY: build connector demo test lint soak install dist

build: connector
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/ ./cmd/warmkv

# The connector is embedded in warmkv. It needs Linux and a C compiler; without it, warmkv uses slot files.
connector:
ifeq ($(shell go env GOOS CGO_ENABLED | xargs),linux 1)
	go build -buildmode=c-shared -buildvcs=false -trimpath -ldflags '-s -w' -o $(CONNECTOR) ./cmd/connector
	rm -f $(CONNECTOR:.so=.h)
else
	@echo "Building without the connector, which needs Linux and a C compiler."
endif

demo: build
	bin/warmkv demo

# The tests install llama-server and Ollama if they are not on PATH. Engines compete
# for cores, so packages run one at a time.
test: connector
	go test -p 1 -timeout 20m ./...
	go test -race ./internal/scheduler ./kvstore/...

lint:
	golangci-lint run ./...
	go vet ./...

soak: connector
	SOAK_REQUESTS=10200 go test ./e2e -run TestSoak -v -timeout 2h

install: connector
	CGO_ENABLED=0 go install -trimpath -ldflags '$(LDFLAGS)' ./cmd/warmkv

# The archives' connectors are linked against glibc 2.17, so that they load wherever llama-server does. This needs zig.
dist:
	CGO_ENABLED=1 CC='zig cc -target x86_64-linux-gnu.2.17' GOOS=linux GOARCH=amd64 $(MAKE) connector
	CGO_ENABLED=1 CC='zig cc -target aarch64-linux-gnu.2.17' GOOS=linux GOARCH=arm64 $(MAKE) connector
	$(GORELEASER) release --snapshot --clean
