"""A compactor for `distgen probe --compact examples/compact.py:keep_last_turns`."""

TURNS = 8  # that are kept before the question


def keep_last_turns(messages):
    """Keep the system prompt, the last turns and the question. A turn starts with a message of the user."""
    system = [message for message in messages if message["role"] == "system"]
    others = [message for message in messages if message["role"] != "system"]
    starts = [place for place, message in enumerate(others) if message["role"] == "user"]
    return system + others[starts[-(TURNS + 1) :][0] :]
