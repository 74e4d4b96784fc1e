tasks:
  - id: label
    type: sub_agent
    agent: labeller
    for_each: ${input}
    key: ${item.id}
    task: ${item.text}
