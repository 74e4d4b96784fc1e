description: Publishes the report on a request's pull requests
input_schema:
  type: object
  required: [destination]
  # A request with a focus needs the coordinator, who adapts the plan to it.
  propertyNames: {enum: [title, repositories, pull_requests, destination]}
tasks:
  - {id: find, tool: find_pull_requests, args: {request: "${input}"}}

  - id: review
    type: sub_agent
    agent: pr_status_analyst
    for_each: ${find.result}
    key: ${item.ref}
    task: Review ${item.ref}
    execution: {continue_on_error: true, min_success: 0.5, retry: {max_attempts: 2}}

  - id: stuck
    type: query
    from: {r: "${review.result}"}
    sql: |
      SELECT source.ref, left(source.updated, 10) AS idle_since, result.data.finding FROM r
      WHERE result.data.status IN ('conflicts', 'failing', 'changes_requested', 'needs_review')
      ORDER BY 2, 1

  - id: digest
    type: sub_agent
    agent: actionable_report_writer
    reduce: ${stuck.result}
    each: ${item.ref} (idle since ${item.idle_since}) ${item.finding}
    task: "Brief the team lead on these:\n${items}"

  - {id: sources, type: query, from: {r: "${review.result}"}, sql: "SELECT index, source.ref FROM r"}

  - id: publish
    tool: publish_report
    args:
      request: ${input}
      pull_requests: ${find.result}
      reviews: ${review.result}
      sources: ${sources.result}
      digest: ${digest.result.data}
