tasks:
  - {id: parts, type: split, from: "${input}", field: text, tokens: 4000}

  - id: review
    type: sub_agent
    agent: reviewer
    for_each: ${parts.result}
    when: {ref: "${item.text}", operator: not_equals, value: ""}
    task: "Review this part of ${item.path}:\n${item.text}"
    execution: {continue_on_error: true}

  # A model counts lines badly, so it quotes the code. A quote that recurs gets all its lines.
  - id: claims
    type: query
    from: {reviews: "${review.result}"}
    sql: |
      SELECT source.path, source.text AS piece, finding.*, list_transform(
        range(1, len(around)),
        lambda n: source.line + (n - 1) * len(regexp_extract_all(finding.code, chr(10)))
          + len(regexp_extract_all(array_to_string(around[:n], ''), chr(10)))
      ) AS lines
      FROM reviews, unnest(result.data.findings) AS each_of(finding),
        (SELECT string_split(source.text, finding.code) AS around)
      ORDER BY finding.severity DESC, source.path, lines

  - id: doubt
    type: sub_agent
    agent: sceptic
    for_each: ${claims.result}
    task: "In this part of ${item.path}:\n${item.piece}\n\nOf `${item.code}`, it is claimed: ${item.problem}"
    votes: 3
    execution: {continue_on_error: true}

  # A claim that the sceptic failed on stands.
  - id: findings
    type: query
    from: {claims: "${claims.result}", doubts: "${doubt.result}"}
    sql: |
      SELECT claims.* EXCLUDE (piece) FROM claims ANTI JOIN doubts ON result.data.refuted
        AND (source.path, source.lines, source.problem) = (path, lines, problem)
      ORDER BY severity DESC, path, lines

  - id: counts
    type: query
    from: {findings: "${findings.result}"}
    sql: SELECT category, count(*) AS findings FROM findings GROUP BY 1 ORDER BY 2 DESC, 1

  # A query sees only the reviews that completed, so the other pieces are found by subtraction.
  - id: unreviewed
    type: query
    from: {pieces: "${parts.result}", reviews: "${review.result}"}
    sql: |
      SELECT path, string_agg(
        line || '-' || (line + len(string_split(rtrim(text, chr(10)), chr(10))) - 1), ', ' ORDER BY part
      ) AS lines FROM pieces
      ANTI JOIN reviews ON source.path = pieces.path AND source.part = pieces.part
      WHERE text != ''
      GROUP BY 1 ORDER BY 1

  - id: categories
    type: sub_agent
    agent: writer
    reduce: ${findings.result}
    group_by: ${item.category}
    each: "${item.path} at lines ${item.lines} (severity ${item.severity}) ${item.problem}"
    task: "Sum up these findings on ${group}:\n${items}"

  - id: report
    type: sub_agent
    agent: writer
    reduce: ${categories.result}
    each: "${item.group}: ${item.result.text}"
    task: |-
      Write the audit's report. The counts are ${counts.result}.
      Not reviewed: ${unreviewed.result}
      By category:
      ${items}
