"""Give the agent a tool of your own. Set CVR_MODEL to a model that calls tools."""

from skimage import data

import cvr_llm

PRICES = {"espresso": 2.4, "tea": 2.0}


def get_price(drink: str) -> str:
    """Return the price of a drink on our menu."""
    price = PRICES.get(drink.lower())
    return f"{price:.2f} euros" if price else f"The menu has only {', '.join(PRICES)}."


result = cvr_llm.answer_question(
    f"{data.data_dir}/coffee.png",
    "What does this drink cost?",
    tools=[get_price],
    system_prompt="You are a barista. Answer in one sentence.",
)
print(result["answer"])
