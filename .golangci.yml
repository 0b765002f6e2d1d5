version: "2"
linters:
  enable: [bodyclose, depguard, errorlint, misspell, nilerr, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    errcheck:
      exclude-functions:
        - (*bufio.Writer).Write # Flush reports its error
        - (net/http.ResponseWriter).Write
    depguard:
      rules:
        leaves:
          files: ["**/kvstore/**", "**/tokenizer/**", "**/internal/chat/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/kvstore]
          deny: [{pkg: github.com/warmkv/warmkv, desc: this package imports nothing of ours}]
        explain:
          files: ["**/internal/explain/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/internal/chat]
          deny: [{pkg: github.com/warmkv/warmkv, desc: see docs/architecture.md}]
        billing:
          files: ["**/internal/billing/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/internal/chat, github.com/warmkv/warmkv/internal/jsonfile, github.com/warmkv/warmkv/kvstore]
          deny: [{pkg: github.com/warmkv/warmkv, desc: see docs/architecture.md}]
        backend:
          files: ["**/internal/backend/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/internal/chat, github.com/warmkv/warmkv/internal/backend, github.com/warmkv/warmkv/internal/connector, github.com/warmkv/warmkv/kvstore/ram, github.com/warmkv/warmkv/internal/schema, github.com/warmkv/warmkv/tokenizer]
          deny: [{pkg: github.com/warmkv/warmkv, desc: see docs/architecture.md}]
        connector:
          files: ["**/cmd/connector/**", "**/internal/connector/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/internal/connector]
          deny: [{pkg: github.com/warmkv/warmkv, desc: the library imports only its wire types}]
        scheduler:
          files: ["**/internal/scheduler/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/kvstore, github.com/warmkv/warmkv/internal/backend$, github.com/warmkv/warmkv/internal/chat]
          deny: [{pkg: github.com/warmkv/warmkv, desc: see docs/architecture.md}]
        service:
          files: ["**/internal/service/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/warmkv/warmkv/server, desc: see docs/architecture.md}
            - {pkg: github.com/warmkv/warmkv/bench, desc: see docs/architecture.md}
        server:
          files: ["**/server/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/server, github.com/warmkv/warmkv/internal/schema, github.com/warmkv/warmkv/internal/chat, github.com/warmkv/warmkv/internal/billing]
          deny: [{pkg: github.com/warmkv/warmkv, desc: see docs/architecture.md}]
        bench:
          files: ["**/bench/**", "!$test"]
          list-mode: lax
          allow: [github.com/warmkv/warmkv/bench, github.com/warmkv/warmkv/kvstore, github.com/warmkv/warmkv/internal/billing, github.com/warmkv/warmkv/internal/backend, github.com/warmkv/warmkv/internal/chat, github.com/warmkv/warmkv/internal/jsonfile, github.com/warmkv/warmkv/internal/requestlog]
          deny: [{pkg: github.com/warmkv/warmkv, desc: bench runs the server as a child process}]
issues:
  max-same-issues: 0
formatters:
  enable: [gofmt]
