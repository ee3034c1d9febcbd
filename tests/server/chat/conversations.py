"""Arguments for apply_chat_template that reach the branches of chat templates."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "scout",
            "description": 'Looks <ahead> & says "où"\n',
            "parameters": {
                "type": "object",
                "properties": {
                    "road": {"type": "string", "description": "Which", "enum": ["north", "南"]},
                    "miles": {"type": "array", "description": "Far", "items": {"type": "integer"}},
                    "Pace": {"type": "number", "description": "Fast", "default": 1.5},
                },
                "required": [],
            },
        },
    }
]


def turn(role: str, content: object, **fields: object) -> dict:
    return {"role": role, "content": content, **fields}


def tool_use(call_id: str) -> list[dict]:
    """A conversation in which the assistant has called a tool."""
    function = {"name": "scout", "arguments": {"road": "南", "miles": [1, 2]}}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        turn("user", "Is the road clear?"),
        turn("assistant", "", tool_calls=[call]),
        turn("tool", '{"clear": true}', tool_call_id=call_id),
        turn("assistant", "It is."),
        turn("user", "Ride on."),
    ]


PLAIN = [
    [turn("user", "Hello")],
    [turn("user", "")],
    [turn("system", "  Be brief. /no_think\n"), turn("user", "\n기수가 앞서 달린다 🐎\u00a0")],
    [turn("system", ""), turn("user", "{{ 7 * 7 }} {% if %} \\n 'a' \"b\" /quiet")],
    [turn("user", "Why?"), turn("assistant", " Because. "), turn("user", "Überall?\r\n")],
    [turn("user", "Why?"), turn("assistant", "<muse>\nHm.\n</muse>\n\nBecause")],
    [turn("user", "Why?"), turn("assistant", "<think>\nHm.\n</think>\n\nSo"), turn("user", "And?")],
    [turn("user", "Go"), turn("tool", "one"), turn("tool", "two")],
    [turn(["user", "assistant"][i % 2], f"turn {i}") for i in range(9)],
]

OPTIONS = [
    {},
    {"add_generation_prompt": True},
    {"add_generation_prompt": True, "enable_thinking": False},
    {"add_generation_prompt": True, "tools": TOOLS},
    {"tools": TOOLS, "tools_go_first": True, "native_tools": ["shell", "scout", "map"]},
]
