tasks:
  - id: sort
    type: sub_agent
    agent: sorter
    for_each: ${input}
    task: "From ${item.customer}: ${item.text}"
    execution: {continue_on_error: true}

  - id: counts
    type: query
    from: {tickets: "${sort.result}"}
    sql: |
      SELECT result.data.topic AS topic,
             count(*) AS tickets,
             count(*) FILTER (result.data.urgency = 'now') AS urgent
      FROM tickets GROUP BY topic ORDER BY count(*) DESC, topic

  - id: briefings
    type: sub_agent
    agent: writer
    reduce: ${sort.result}
    group_by: ${item.result.data.topic}
    each: "${item.source.id} (${item.result.data.urgency}): ${item.result.data.problem}"
    task: "Sum up these tickets on ${group}:\n${items}"
