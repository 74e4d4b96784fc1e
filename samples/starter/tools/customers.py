from fanfold import tool

PLANS = {"acme": "business", "globex": "business", "initech": "free"}


@tool(read_only=True)
def get_customer(name: str) -> dict[str, str]:
    """Look up which plan a customer is on."""
    return {"name": name, "plan": PLANS.get(name.lower(), "unknown")}
