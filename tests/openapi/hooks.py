"""What schemathesis cannot learn from /openapi.json. Every default check stays on.

One check expects each request that fits the schema to be accepted. The API has a few rules that
JSON Schema cannot state, and `filter_failure` ignores a rejection only where such a rule applies.

Another expects each request that breaks the schema to be rejected. The API coerces an integer to
a string where the schema asks for a string, and only that is ignored.
"""

import contextlib
import os

import jsonschema_rs
import requests
import schemathesis
from schemathesis.core.failures import AcceptedNegativeData
from schemathesis.openapi.checks import RejectedPositiveData

MAX_TEXT_BYTES = 128
MAX_WORK_MS = 60_000
CAPABILITY_BY_FIELD = {"Idempotency-Key": "key", "lease_ms": "lease", "wait_ms": "wait"}
TEXT_FIELDS = {"sku", "buyer", "key"}
SHOP_RULES = {"per_buyer_limit", "opens_at", "closes_at"}
# The lab's default SKU, and the one that schemathesis tries most.
STOCKED_SKUS = ["product_001", "0"]

admin = requests.Session()
admin.headers["Authorization"] = "Bearer admin"
strategies = {}


@schemathesis.hook
def after_load_schema(context, schema):
    """Stocks some items, or nearly every order would end at a 404."""
    base_url = os.environ["INSTANCE_URL"]
    listed = admin.get(f"{base_url}/strategies").json().get("strategies", [])
    strategies.update({row["name"]: row for row in listed if row["available"]})
    for strategy in [None, *strategies]:
        for sku in STOCKED_SKUS:
            stock = {"stock": 10**9, "strategy": strategy}
            admin.put(f"{base_url}/stock/{sku}", params=stock).raise_for_status()


@schemathesis.hook
def before_call(context, case, kwargs):
    """Shortens a valid `work_ms`, which could make one request take a minute."""
    with contextlib.suppress(ValueError):
        if 5 < float(str((case.query or {}).get("work_ms"))) <= MAX_WORK_MS:
            case.query["work_ms"] = 5


@schemathesis.hook
def filter_failure(context, failure, case, response):
    """Returns whether a failure counts."""
    if isinstance(failure, AcceptedNegativeData):
        return not has_only_integers_for_strings(case)
    if not isinstance(failure, RejectedPositiveData):
        return True
    problem = response.json()
    # Like a 409, these depend on earlier requests or on timing. The check allows only a 409.
    if problem["code"] in {"key_reused", "busy", "lease_lost"}:
        return False
    return not breaks_unstated_rule(problem, case)


def breaks_unstated_rule(problem, case):
    body = case.body if isinstance(case.body, dict) else {}
    parameters = {**case.path_parameters, **case.query, **case.headers, **body}
    field = problem.get("field")
    value = parameters.get(field)
    strategy = strategies.get(parameters.get("strategy"))
    # An order has `sku` or `items`, and a refund has at most one of `quantity` and `items`.
    if (
        field == "items"
        and value
        and any(parameters.get(name) is not None for name in ("sku", "quantity"))
    ):
        return "cannot be given together" in problem["detail"]
    if field == "sku" and value is None and case.path == "/deduct_stock":
        return parameters.get("items") is None
    if field == "items" and value and any(is_too_long(line["sku"]) for line in value):
        return True
    if value is None:
        return field == "buyer" and "has a limit per buyer" in problem["detail"]
    if strategy and field in SHOP_RULES:
        return True
    if (
        strategy
        and field in CAPABILITY_BY_FIELD
        and not strategy["accepts"][CAPABILITY_BY_FIELD[field]]
    ):
        return True
    return is_too_long(value)


def is_too_long(value):
    """maxLength counts characters, and the API counts bytes."""
    return isinstance(value, str) and len(value.encode()) > MAX_TEXT_BYTES


def has_only_integers_for_strings(case):
    invalid_locations = [
        location for location, part in case.meta.components.items() if part.mode.is_negative
    ]
    body = stringify_integers(case.body)
    if invalid_locations != ["body"] or body == case.body:
        return False
    document = case.operation.schema.raw_schema
    content = document["paths"][case.path][case.method.lower()]["requestBody"]["content"]
    schema = {
        **content["application/json"]["schema"],
        "components": document["components"],
    }
    return jsonschema_rs.is_valid(schema, body, validate_formats=True)


def stringify_integers(value, name=None):
    if isinstance(value, dict):
        return {key: stringify_integers(member, key) for key, member in value.items()}
    if isinstance(value, list):
        return [stringify_integers(member) for member in value]
    return str(value) if name in TEXT_FIELDS and type(value) is int else value
