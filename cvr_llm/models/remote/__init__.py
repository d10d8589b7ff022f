"""Chat models that cvr-llm does not run: named models of any provider, and LangChain objects."""
