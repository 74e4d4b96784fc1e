tasks:
  - {id: parts, type: split, from: "${input}", field: text, tokens: 4000}

  # A model reads a line's number well, and counts lines badly.
  - id: numbered
    type: query
    from: {parts: "${parts.result}"}
    sql: |
      SELECT path, part, line || '-' || (line + len(texts) - 1) AS lines,
        array_to_string(
          list_transform(texts, lambda code, n: (line + n - 1) || ': ' || code), chr(10)
        ) AS code
      FROM (SELECT *, string_split(rtrim(text, chr(10)), chr(10)) AS texts FROM parts)
      WHERE regexp_matches(text, '\S')

  - id: review
    type: sub_agent
    agent: reviewer
    for_each: ${numbered.result}
    task: "Review this part of ${item.path}:\n${item.code}"
    execution: {continue_on_error: true}

  - id: findings
    type: query
    from: {reviews: "${review.result}"}
    sql: |
      SELECT source.path, finding.*
      FROM reviews, unnest(result.data.findings) AS each_of(finding)
      ORDER BY finding.severity DESC, source.path, finding.line

  - id: counts
    type: query
    from: {findings: "${findings.result}"}
    sql: SELECT category, count(*) AS findings FROM findings GROUP BY 1 ORDER BY 2 DESC, 1

  # A query sees only the reviews that completed, so the other pieces are found by subtraction.
  - id: unreviewed
    type: query
    from: {pieces: "${numbered.result}", reviews: "${review.result}"}
    sql: |
      SELECT path, string_agg(lines, ', ' ORDER BY part) AS lines FROM pieces
      ANTI JOIN reviews ON source.path = pieces.path AND source.part = pieces.part
      GROUP BY 1 ORDER BY 1

  - id: categories
    type: sub_agent
    agent: writer
    reduce: ${findings.result}
    group_by: ${item.category}
    each: "${item.path}:${item.line} (severity ${item.severity}) ${item.problem}"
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
