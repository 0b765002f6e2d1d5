version: 2
project_name: warmkv

before:
  hooks:
    - sh packaging/completions.sh

builds:
  - main: ./cmd/warmkv
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      - LICENSE
      - README*
      - docs
      - {src: bin/completions/*, dst: completions}
      - {src: packaging/warmkv.service, strip_parent: true}

checksum:
  name_template: checksums.txt

snapshot:
  version_template: "{{ .Version }}-{{ .ShortCommit }}"
