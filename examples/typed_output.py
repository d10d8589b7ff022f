"""Get the answer as an instance of a Pydantic class."""

from pydantic import BaseModel, Field
from skimage import data

import cvr_llm


class Sighting(BaseModel):
    species: str = Field(description="What animal is this?")
    count: int = Field(description="How many animals are there?")


result = cvr_llm.answer_question(
    f"{data.data_dir}/chelsea.png", "Record this sighting.", response_format=Sighting
)
print(repr(result["structured_response"]))
