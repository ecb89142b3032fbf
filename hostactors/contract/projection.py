"""Selects the parts of an input or a result that may be stored.

Only a scalar leaf marked `x-persist` is stored. Marking an object or an array selects nothing,
and `x-sensitive` or a credential-like name excludes its whole subtree.
"""

import re
from collections.abc import Mapping
from typing import Any

_CREDENTIAL = re.compile(
    "cookie|authorization|token|password|secret|passwd|apikey|privatekey|credential|signature"
)
_SEPARATORS = re.compile(r"[-_. ]")

#: The paths to the stored leaves: True for a leaf, a dict for an object, a list of one for an array.
type Plan = bool | dict[str, Plan] | list[Plan]


def is_credential_name(name: str) -> bool:
    return _CREDENTIAL.search(_SEPARATORS.sub("", name.lower())) is not None


def create_plan(schema: Any) -> Plan:
    """Return the plan for `schema`, or False if it stores nothing."""
    if not isinstance(schema, Mapping) or schema.get("x-sensitive") is True:
        return False
    if schema.get("type") == "object":
        properties = schema.get("properties", {}).items()
        plans = {name: create_plan(child) for name, child in properties if not is_credential_name(name)}
        return {name: child for name, child in plans.items() if child} or False
    if schema.get("type") == "array":
        items = create_plan(schema.get("items"))
        return [items] if items else False
    return schema.get("x-persist") is True


def project_value(plan: Plan, value: Any) -> Any:
    """Return the parts of `value` that `plan` selects, without nulls and empty containers, or None."""
    if isinstance(plan, dict):
        if not isinstance(value, dict):
            return None
        parts = {}
        for name, child in plan.items():
            if (part := project_value(child, value.get(name))) is not None:
                parts[name] = part
        return parts or None
    if isinstance(plan, list):
        if not isinstance(value, list):
            return None
        return [part for item in value if (part := project_value(plan[0], item)) is not None] or None
    return value if plan and not isinstance(value, (dict, list)) else None
