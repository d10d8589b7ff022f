"""The LangChain tools of the reasoning agent, one per module. `registry` lists them."""
