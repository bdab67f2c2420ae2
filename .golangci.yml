version: "2"

run:
  build-tags: [chromium]

linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  exclusions:
    rules:
      # Archives and log entries are in S2. Its successor is another format, whose blocks are too small for the largest value.
      - linters: [staticcheck]
        text: 'SA1019: .*s2\.Encode is deprecated'
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
