#!/bin/sh
# Fills fuzz/corpus/ from the repository's test files, cut at their blank lines.
set -eu
cd "$(dirname "$0")/.."
mkdir -p fuzz/corpus/slt fuzz/corpus/featureql fuzz/corpus/snf

# shellcheck disable=SC2046
awk -v RS= '
  function seed(target, text,  file) { file = "fuzz/corpus/" target "/seed" NR; print text > file; close(file) }
  { seed("slt", $0) }
  FILENAME ~ /\.slt$/ && match($0, /(^|\n)(query|statement)[^\n]*\n/) {
    query = substr($0, RSTART + RLENGTH)
    sub(/\n----.*/, "", query)
    if (query ~ /:=|RETURN|FEATURE/) seed("featureql", query)
    else if (FILENAME ~ /^benchmarks/ && query ~ /^(SELECT|WITH)/) seed("snf", query)
  }
' $(find corpus benchmarks -name '*.slt') tests/dialects/*
