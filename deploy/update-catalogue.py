#!/usr/bin/env python3
"""Usage: update-catalogue.py FILE VERSION > gateway-svc/crates/model-api/src/catalogue.tsv

FILE is model_prices_and_context_window_backup.json, from that VERSION of the litellm package.
"""

import datetime
import json
import re
import sys
from typing import Any

MAKERS = ["anthropic", "deepseek", "gemini", "mistral", "openai", "xai"]
PRICES = [
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
]
HEADER = """\
# Known models. deploy/update-catalogue.py makes this file; do not edit it.
# Source: the model list of LiteLLM {version}, taken on {date}. Copyright (c) 2023 Berri AI, under the MIT licence.
# Columns: maker, id, window, output limit, prices, the prompt size above which other prices hold, and those prices.
# Prices are US dollars for a million tokens: input, output, cache read, cache write. "-" is unknown."""


def prices(model: dict[str, Any], suffix: str = "") -> str:
    """Where a long prompt has no price of its own for something, the usual one holds."""
    costs = [model.get(name + suffix, model.get(name)) for name in PRICES]
    return " ".join("-" if cost is None else f"{cost * 1e6:.6g}" for cost in costs)


def row(name: str, model: dict[str, Any]) -> list[str]:
    cells = [model["litellm_provider"], name.split("/")[-1], str(model["max_input_tokens"])]
    cells += [str(model.get("max_output_tokens", "-")), prices(model)]
    for key in model:
        if tier := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key):
            return [*cells, f"{tier[2]}000", prices(model, tier[1])]
    return cells


def is_wanted(name: str, model: dict[str, Any]) -> bool:
    is_for_agents = model.get("mode") in ("chat", "responses") and model.get("supports_function_calling", False)
    is_known = "max_input_tokens" in model and model.get("input_cost_per_token", 0) > 0
    return bool(model.get("litellm_provider") in MAKERS and is_for_agents and is_known and ":" not in name)


def main(path: str, version: str) -> None:
    with open(path, encoding="utf-8") as file:
        models: dict[str, dict[str, Any]] = json.load(file)
    rows = [row(name, model) for name, model in models.items() if is_wanted(name, model)]
    print(HEADER.format(version=version, date=datetime.date.today()))
    for _, cells in sorted({(cells[0], cells[1]): cells for cells in rows}.items()):
        print("\t".join(cells))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
