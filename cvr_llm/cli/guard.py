"""The `http.app` of langgraph.json. LangGraph's server applies its middleware to every route.

Importing this module puts the process in server mode, which restricts files and models.
"""

import os

from starlette.applications import Starlette

from cvr_llm import config
from cvr_llm.servers.middleware import create_guard_middleware

os.environ["CVR_SERVER_MODE"] = "1"

app = Starlette(
    middleware=create_guard_middleware(
        config.get_env_list("CVR_ALLOWED_HOSTS"), extra_origin="https://smith.langchain.com"
    )
)
