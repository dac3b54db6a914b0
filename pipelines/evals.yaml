targets:
  packages:
    description: Check each shipped suite's solutions, and export it
    matrix: {suite: [harbour_eval, analytics, semantic]}
    export: "{{ matrix.suite }}"
  reference:
    description: Score the shipped suites' own solutions, with no model
    matrix: {suite: [harbour, analytics, semantic]}
    campaign: "{{ matrix.suite }}-reference"
